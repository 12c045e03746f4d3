package lab

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// FillEtcd puts that many keys with values of 1 MB, which gzip cannot shrink, beside the API server's.
// It frames etcd's Put by hand, which spares this module a gRPC client.
func (l *Lab) FillEtcd(host *Host, count int) error {
	const dir = "/etc/kubernetes/pki/etcd/"
	cert, certErr := host.ReadFile(dir + "healthcheck-client.crt")
	key, keyErr := host.ReadFile(dir + "healthcheck-client.key")
	ca, caErr := host.ReadFile(dir + "ca.crt")
	pair, err := tls.X509KeyPair(cert, key)
	if err := errors.Join(certErr, keyErr, caErr, err); err != nil {
		return err
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(ca)
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext: l.Dial, ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: trusted, Certificates: []tls.Certificate{pair}},
	}}
	defer client.CloseIdleConnections()
	value := make([]byte, 1e6)
	_, _ = rand.Read(value)
	for range count {
		var message []byte
		for i, field := range [][]byte{[]byte("/fill/" + rand.Text()), value} {
			message = append(binary.AppendUvarint(append(message, byte(i+1)<<3|2), uint64(len(field))), field...)
		}
		frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
		response, err := client.Post("https://"+host.IP().String()+":2379/etcdserverpb.KV/Put", "application/grpc", bytes.NewReader(frame))
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, response.Body)
		if err := errors.Join(err, response.Body.Close()); err != nil || response.Trailer.Get("Grpc-Status") != "0" {
			return errors.Join(fmt.Errorf("etcd refuses a value: %v %v", response.Header, response.Trailer), err)
		}
	}
	return nil
}
