package setup

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/machine/kubeconfig"
)

// noteFormerName finds the name of an earlier attempt, before its credentials are replaced.
func (s *Setup) noteFormerName(h *host.Host) {
	if !s.Resuming() {
		return
	}
	if chain, err := kubeconfig.ClientCerts(h, kubeconfig.KubeletPath); err == nil {
		if name, isNode := strings.CutPrefix(chain[0].Subject.CommonName, kubeconfig.NodeUserPrefix); isNode {
			s.Earlier.FormerNames = lo.Assign(map[string]time.Time{name: chain[0].NotBefore}, s.Earlier.FormerNames)
		}
	}
	delete(s.Earlier.FormerNames, s.Node.Registration.Name)
}

// RemoveFormerNodes deletes the Nodes that earlier attempts have made under other names. One that is older than
// the attempt was somebody's before, and stays. A worker may delete no Node, so there it only names them.
func (s *Setup) RemoveFormerNodes(ctx context.Context, h *host.Host, connect func() (*cluster.Client, error)) error {
	former := lo.FromPtr(s.Earlier).FormerNames
	for _, name := range slices.Sorted(maps.Keys(former)) {
		client, err := connect()
		if err != nil {
			return err
		}
		switch live, err := client.Node(ctx, h, name); {
		case err != nil:
			h.Log.Warnf("an earlier attempt may have left the Node %s: %v", name, err)
		case live == nil:
		case !s.Node.ControlPlane || live.CreationTimestamp.Time.Before(former[name]):
			h.Log.Warnf("an earlier attempt has used the Node %s; unless another machine needs it, run `kubectl delete node %[1]s`", name)
		default:
			if _, err := client.Delete(ctx, h, live); err != nil {
				return err
			}
		}
	}
	return nil
}
