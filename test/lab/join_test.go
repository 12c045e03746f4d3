package lab

import (
	"strings"
	"testing"
)

func TestJoinArgs(t *testing.T) {
	const worker = "join 10.77.0.1:6443 --token t --discovery-token-ca-cert-hash h"
	for name, test := range map[string]struct{ output, want string }{
		"one line":       {"slipway " + worker + "\n", worker},
		"continued":      {"  kubeadm join 10.77.0.1:6443 --token t \\\n\t--discovery-token-ca-cert-hash h \n", worker},
		"worker is last": {"kubeadm " + worker + " \\\n --control-plane\n\nWorkers:\nkubeadm " + worker, worker},
		"only prose":     {"Then you can join any number of nodes\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			args, err := JoinArgs(test.output)
			if got := strings.Join(args, " "); got != test.want || (err != nil) != (test.want == "") {
				t.Errorf("got %q (error: %v), want %q", got, err, test.want)
			}
		})
	}
}
