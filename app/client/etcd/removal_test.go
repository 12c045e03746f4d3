package etcd

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestCheckRemovable(t *testing.T) {
	// Each letter is a member: a healthy voter, a dead one, or a learner. The first is to be removed.
	for cluster, want := range map[string]string{
		"dhh": "", "hhh": "", "hh": "", "lh": "", "lhhd": "", "hhhhd": "", "dhhhd": "",
		"hhd": "would cost etcd its quorum", "hhhdd": "would cost etcd its quorum", "hhdl": "would cost etcd its quorum",
		"h": "only voting member", "hl": "only voting member",
		"dh": "lost its quorum", "ddh": "lost its quorum", "dhl": "lost its quorum",
	} {
		var members Members
		for i, kind := range cluster {
			member := Member{ID: uint64(i + 1), Name: fmt.Sprint("node", i), Learner: kind == 'l', Answers: kind != 'd'}
			if kind == 'd' {
				member.Problem = errors.New("it does not answer")
			}
			members = append(members, member)
		}
		err := members.CheckRemovable(members[0])
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", cluster, err, want)
		}
	}
}

func TestNamed(t *testing.T) {
	members := Members{{ID: 0xa1, Name: "twin"}, {ID: 0xa2, Name: "twin"}, {ID: 0xa3}}
	for name, want := range map[string]int{"twin": 2, "a2": 1, "a3": 1, "": 0, "a": 0} {
		if got := len(members.Named(name)); got != want {
			t.Errorf("%q names %d members, want %d", name, got, want)
		}
	}
}

func TestListens(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	own := x509.NewCertPool()
	own.AddCert(server.Certificate())
	if !Listens(t.Context(), server.URL, own) || !Listens(t.Context(), server.URL, nil) {
		t.Error("a live member counts as gone")
	}
	if Listens(t.Context(), server.URL, x509.NewCertPool()) {
		t.Error("another cluster's member counts as ours")
	}
	server.Close()
	if Listens(t.Context(), server.URL, own) {
		t.Error("a dead member counts as alive")
	}
}
