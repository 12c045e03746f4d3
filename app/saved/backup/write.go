package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"filippo.io/age"

	"slipway/app/base/host"
)

// Write streams the archive to w, encrypted if there are recipients. snapshot is called unless etcd
// is external. After an error the stream has no end, so that nobody can take it for a backup.
func (b *Backup) Write(w io.Writer, recipients []age.Recipient, snapshot func(io.Writer) error) error {
	buffered := bufio.NewWriterSize(w, 1<<16)
	var sink io.Writer = buffered
	ends := []func() error{buffered.Flush}
	if len(recipients) > 0 {
		encrypted, err := age.Encrypt(buffered, recipients...)
		if err != nil {
			return err
		}
		sink, ends = encrypted, append([]func() error{encrypted.Close}, ends...)
	}
	// The level is a valid one.
	zipped, _ := gzip.NewWriterLevel(sink, gzip.BestSpeed)
	archive := &writer{tar: tar.NewWriter(zipped), time: b.Created}
	if err := archive.fill(b, snapshot); err != nil {
		return err
	}
	for _, end := range append([]func() error{archive.tar.Close, zipped.Close}, ends...) {
		if err := end(); err != nil {
			return err
		}
	}
	return nil
}

// writer adds entries. What is written to it becomes the parts of the snapshot.
type writer struct {
	tar   *tar.Writer
	time  time.Time
	sums  bytes.Buffer
	part  []byte
	parts int
}

func (w *writer) fill(b *Backup, snapshot func(io.Writer) error) error {
	header, err := json.MarshalIndent(b.Header, "", "  ")
	if err != nil {
		return err
	}
	if err := w.add(headerName, File{Data: append(header, '\n')}); err != nil {
		return err
	}
	for _, file := range b.Files {
		if err := w.add(filesPrefix+strings.TrimPrefix(file.Path, "/"), file); err != nil {
			return err
		}
	}
	if b.Etcd != nil {
		w.part = make([]byte, 0, partSize)
		if err := snapshot(w); err != nil {
			return err
		}
		if err := w.endPart(); err != nil {
			return err
		}
	}
	return w.add(sumsName, File{Data: bytes.Clone(w.sums.Bytes())})
}

func (w *writer) add(name string, file File) error {
	err := w.tar.WriteHeader(&tar.Header{
		Typeflag: tar.TypeReg, Name: name, Size: int64(len(file.Data)), ModTime: w.time,
		Mode: int64(cmp.Or(file.Mode, host.Private)), Uid: file.UID, Gid: file.GID,
	})
	if err != nil {
		return err
	}
	sum := sha256.Sum256(file.Data)
	w.sums.WriteString(sumLine(sum[:], name))
	_, err = w.tar.Write(file.Data)
	return err
}

func (w *writer) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), partSize-len(w.part))
		if w.part, rest = append(w.part, rest[:n]...), rest[n:]; len(w.part) == partSize {
			if err := w.endPart(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

func (w *writer) endPart() error {
	if len(w.part) == 0 {
		return nil
	}
	err := w.add(partName(w.parts), File{Data: w.part})
	w.part, w.parts = w.part[:0], w.parts+1
	return err
}

// sumLine is a line as `sha256sum -c` reads it.
func sumLine(sum []byte, name string) string { return fmt.Sprintf("%x  %s\n", sum, name) }
