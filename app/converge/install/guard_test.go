package install

import (
	"errors"
	"strings"
	"testing"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api"
	"slipway/api/release"
)

func TestTheKubeletStaysWithinTheSkewPolicy(t *testing.T) {
	down := errors.New("connection refused")
	for _, each := range []struct {
		from, to, servers string
		err               error
		flag, want        string
	}{
		{from: "1.36.3", to: "1.37.2", servers: "1.37.0 1.37.2"},
		{from: "1.34.3", to: "1.37.2", servers: "1.37.2"},
		{from: "1.36.3", to: "1.37.2", servers: "1.37.2 1.36.3", want: "newer than the API server at 1.36.3"},
		{from: "1.36.3", to: "1.37.2", servers: "1.37.2", err: down, want: "cannot be read: connection refused"},
		{to: "1.37.2", err: down, want: "cannot be read"},
		{from: "1.37.1", to: "1.37.2", err: down},
		{from: "1.37.2", to: "1.36.3", err: down},
		{from: "1.37.2", to: "1.34.3", servers: "1.37.2"},
		{from: "1.37.2", to: "1.33.4", servers: "1.37.2", want: "more than 3 minors behind"},
		{from: "1.34.3", to: "1.35.4", servers: "1.35.4", flag: "pod-infra-container-image", want: "would exit on this node's flag --pod-infra-container-image"},
		{from: "1.33.4", to: "1.34.3", servers: "1.34.3", flag: "pod-infra-container-image"},
	} {
		change := kubeletChange{to: lo.Must(release.Parse(each.to)), serversErr: each.err, flags: api.Args{{Name: each.flag}}}
		change.from, _ = version.ParseSemantic(each.from)
		change.servers = lo.Associate(strings.Fields(each.servers), func(v string) (string, *version.Version) { return v, version.MustParse(v) })
		if reason, fix := change.objection(); !strings.Contains(reason, each.want) || (reason == "") != (each.want == "") || (fix == "") != (each.want == "") {
			t.Errorf("%+v: got %q, %q", each, reason, fix)
		}
	}
}
