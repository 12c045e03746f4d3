package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
)

// ErrBrokeOff is in the chain of the error for a snapshot that the member did not finish, as when it restarts.
var ErrBrokeOff = errors.New("the snapshot broke off")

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
		return fmt.Errorf("%w: etcd member %s gives none: %w", ErrBrokeOff, member.Label(), err)
	}
	defer stream.Close()

	// The last bytes are the checksum of the rest, so the hash lags behind by that many.
	hash, lagging := sha256.New(), &bytes.Buffer{}
	for {
		held := lagging.Len()
		n, err := io.CopyN(lagging, stream, 1<<20)
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("%w: etcd member %s: %w", ErrBrokeOff, member.Label(), err)
		}
		if n == 0 {
			break
		}
		if _, err := w.Write(lagging.Bytes()[held:]); err != nil {
			return err
		}
		hash.Write(lagging.Next(max(lagging.Len()-sha256.Size, 0)))
	}
	if !bytes.Equal(hash.Sum(nil), lagging.Bytes()) {
		return fmt.Errorf("the snapshot from etcd member %s does not fit its checksum", member.Label())
	}
	return nil
}
