package bundle

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/opencontainers/go-digest"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

// Write makes the archive from the files that open gives. The same files always give the same bytes.
func Write(w io.Writer, m Manifest, open func(path string) (io.ReadCloser, error)) error {
	m.FormatVersion = FormatVersion
	text, err := json.MarshalIndent(m, "", "  ")
	if err := errors.Join(err, m.check()); err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	checksum := fmt.Appendf(nil, "%s  %s\n", digest.FromBytes(text).Encoded(), manifestPath)
	if err := errors.Join(addBytes(archive, manifestPath, text), addBytes(archive, checksumPath, checksum)); err != nil {
		return err
	}
	for _, file := range m.Files {
		content, err := open(file.Path)
		if err != nil {
			return err
		}
		if err := errors.Join(add(archive, file.Path, file.Size, content), content.Close()); err != nil {
			return err
		}
	}
	return archive.Close()
}

func addBytes(archive *tar.Writer, path string, data []byte) error {
	return add(archive, path, int64(len(data)), bytes.NewReader(data))
}

func add(archive *tar.Writer, path string, size int64, content io.Reader) error {
	err := archive.WriteHeader(&tar.Header{Name: path, Size: size, Mode: int64(host.Public)})
	if err == nil {
		_, err = io.Copy(archive, content)
	}
	return report.Wrap(err, "%s", path)
}
