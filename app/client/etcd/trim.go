package etcd

import (
	"errors"
	"os"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"slipway/app/base/host"
)

const (
	// revisionSize is that of a key in the bucket of revisions. The key of a deletion is one byte longer.
	revisionSize = 17
	// batchSize bounds the memory that a copy takes.
	batchSize = 2 << 20
)

// trim rewrites a database without its history, its free pages and its alarms. Left to compact the history itself,
// a restored etcd can grow past a quota that its data fitted. An alarm would outlive the member that raised it.
func trim(path string) error {
	from, err := bolt.Open(path, host.Private, &bolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := bolt.Open(path+".trimmed", host.Private, &bolt.Options{NoSync: true})
	if err != nil {
		return err
	}
	err = from.View(func(tx *bolt.Tx) error {
		current, err := currentRevisions(tx.Bucket([]byte("key")))
		return errors.Join(err, tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			return copyBucket(to, name, bucket.Cursor(), func(key []byte) bool {
				return string(name) != "alarm" && (string(name) != "key" || current[string(key)])
			})
		}))
	})
	if err := errors.Join(err, to.Sync(), to.Close()); err != nil {
		return err
	}
	return os.Rename(path+".trimmed", path)
}

// currentRevisions finds the newest revision of each key that has not been deleted.
func currentRevisions(revisions *bolt.Bucket) (map[string]bool, error) {
	current, seen, cursor := map[string]bool{}, map[string]bool{}, revisions.Cursor()
	var entry mvccpb.KeyValue
	for revision, value := cursor.Last(); revision != nil; revision, value = cursor.Prev() {
		entry.Key = entry.Key[:0]
		if err := entry.Unmarshal(value); err != nil {
			return nil, err
		}
		if !seen[string(entry.Key)] {
			seen[string(entry.Key)], current[string(revision)] = true, len(revision) == revisionSize
		}
	}
	return current, nil
}

func copyBucket(to *bolt.DB, name []byte, cursor *bolt.Cursor, keep func(key []byte) bool) (err error) {
	key, value := cursor.First()
	for more := true; more && err == nil; more = key != nil {
		err = to.Update(func(tx *bolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists(name)
			for size := 0; key != nil && size < batchSize && err == nil; key, value = cursor.Next() {
				if bucket.FillPercent = 1; keep(key) {
					size, err = size+len(key)+len(value), bucket.Put(key, value)
				}
			}
			return err
		})
	}
	return err
}
