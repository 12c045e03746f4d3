package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
)

// Snapshot streams one member's database to w, in the format of `etcdctl snapshot save`.
// It fails unless the checksum at the end of the stream fits.
func (c *Client) Snapshot(ctx context.Context, member Member, w io.Writer) error {
	direct, err := c.dial(member.ClientURLs[0])
	if err != nil {
		return err
	}
	defer direct.Close()
	stream, err := direct.Snapshot(ctx)
	if err != nil {
		return fmt.Errorf("etcd member %s gives no snapshot: %w", member.Label(), err)
	}
	defer stream.Close()

	// The last bytes are the checksum of the rest, so the hash lags behind by that many.
	hash, lagging := sha256.New(), &bytes.Buffer{}
	for {
		n, err := io.CopyN(io.MultiWriter(w, lagging), stream, 1<<20)
		hash.Write(lagging.Next(max(lagging.Len()-sha256.Size, 0)))
		if n == 0 && errors.Is(err, io.EOF) {
			break
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	if !bytes.Equal(hash.Sum(nil), lagging.Bytes()) {
		return fmt.Errorf("the snapshot from etcd member %s does not fit its checksum", member.Label())
	}
	return nil
}
