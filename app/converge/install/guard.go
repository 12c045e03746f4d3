package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/preflight"
	"slipway/app/client/cluster"
	"slipway/app/client/cri"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/software"
	"slipway/app/node"
	"slipway/app/saved/prepared"
)

// serversCheck names the demand that every API server answers. That one does cannot be ignored.
const serversCheck = "APIServerVersions"

// kubeletChange is what a plan does to the kubelet of a node that is in a cluster.
type kubeletChange struct {
	// from is nil if the node has no kubelet that tells its version.
	from  *version.Version
	to    release.Release
	flags api.Args
	// servers holds the version of each API server, by its address. serversErr says why some may be missing.
	servers    map[string]*version.Version
	serversErr error
}

// objection applies the version skew policy. An empty reason lets the change pass.
func (c kubeletChange) objection() (reason, fix string) {
	minor := c.to.Version.Minor()
	// Neither a patch nor an older minor can overtake an API server, and a repair must not wait for the API.
	if c.from != nil && minor == c.from.Minor() {
		return "", ""
	}
	if c.serversErr != nil && (c.from == nil || minor > c.from.Minor()) {
		return fmt.Sprintf("kubelet %s may not be newer than any API server, and their versions cannot be read: %v", c.to, c.serversErr),
			"run this again once they answer; if this node reaches them only through a load balancer and all are upgraded, pass --ignore-preflight-errors=" + serversCheck
	}
	for address, server := range c.servers {
		if minor > server.Minor() {
			return fmt.Sprintf("kubelet %s would be newer than the API server at %s, which is v%s", c.to, address, server),
				"upgrade every control-plane node first; `slipway prepare --images-only` gives a node the images for that, and changes nothing else"
		}
		if minor+release.MaxKubeletLag < server.Minor() {
			return fmt.Sprintf("kubelet %s would be more than %d minors behind the API server at %s, which is v%s", c.to, release.MaxKubeletLag, address, server),
				"use a bundle of the cluster's version"
		}
	}
	if refused, found := lo.Find(c.flags, func(flag api.Arg) bool { return c.to.Refuses(release.Kubelet, flag.Name) }); found {
		return fmt.Sprintf("kubelet %s would exit on this node's flag --%s", c.to, refused.Name),
			"run `slipway upgrade node` first, which writes the kubelet's files for the new version; take the flag out of a file of your own"
	}
	return "", ""
}

// Refuse fails if the plan would break a node that is in use. It is asked in both directions.
func (m *Machine) Refuse(ctx context.Context, h *host.Host, plan *Plan, ignore []string) error {
	var reason, fix string
	if plan.replaces(kubeletPart) && h.Exists(kubeconfig.KubeletPath) {
		// The version has been checked with its bundle.
		change := kubeletChange{to: lo.Must(release.Parse(plan.Bundle.KubernetesVersion)), flags: kubelet.ReadSettings(ctx, h).Args}
		change.from, _ = kubelet.VersionOf(ctx, h, h.Path(kubeletPart.program()))
		if change.from == nil || change.from.Minor() != change.to.Version.Minor() {
			change.servers, change.serversErr = serverVersions(ctx, h)
		}
		if len(change.servers) > 0 && preflight.Ignores(ignore, serversCheck) {
			change.serversErr = nil
		}
		reason, fix = change.objection()
	}
	if running, loss := m.losesPods(ctx, h, plan, time.Time{}); reason == "" && loss != "" && !plan.returns {
		reason, fix = loss, "make the bundle with --containerd-version "+running
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if reason != "" {
		return report.Refused.WithFix(errors.New(reason+"; nothing was changed"), "%s", fix)
	}
	// The guards of a restart are asked again when it is due.
	if service, _ := h.Service(ctx, kubeletPart.name); plan.replaces(kubeletPart) && servesNode(h, service) && m.movesControlPlane(ctx, h, plan) {
		return report.Wrap(m.restartControlPlane(ctx, h.Trial(), plan, true), "a kubelet of another minor restarts the control plane, so nothing was changed")
	}
	return nil
}

// losesPods keeps containerd 1 from meeting the pods that containerd 2 has started since some time. It cannot call their shims, and stops them.
func (m *Machine) losesPods(ctx context.Context, h *host.Host, plan *Plan, since time.Time) (running, reason string) {
	if !plan.replaces(containerdPart) {
		return "", ""
	}
	// The record speaks for a containerd that does not answer.
	info, _ := m.runtime(h).Info(ctx)
	present, err := version.ParseGeneric(cmp.Or(info.Version, m.installedContainerd()))
	if err != nil || present.Major() <= version.MustParseSemantic(plan.Bundle.ContainerdVersion).Major() {
		return "", ""
	}
	pods, err := m.runtime(h).Pods(ctx)
	if err != nil && info.Version != "" {
		return present.String(), fmt.Sprintf("containerd %s may lose pods, which cannot be listed: %v", plan.Bundle.ContainerdVersion, err)
	}
	names := lo.FilterMap(pods, func(pod cri.Pod, _ int) (string, bool) {
		return pod.Namespace + "/" + pod.Name, pod.Created.After(since)
	})
	if err != nil {
		// Its containers run on without it.
		names = lo.FilterMap(software.Tasks(h), func(dir string, _ int) (string, bool) {
			return fmt.Sprintf("container %.13s", filepath.Base(dir)), h.ModTime(dir + "/init.pid").After(since)
		})
	}
	if len(names) == 0 {
		return "", ""
	}
	return present.String(), fmt.Sprintf("containerd %s would lose the pods that %s has started: %s", plan.Bundle.ContainerdVersion, present, report.List(names))
}

// installedContainerd is the version of the program on the disk, or "" if the record does not know it.
func (m *Machine) installedContainerd() string {
	program := containerdPart.program()
	for _, each := range lo.Compact([]*prepared.Install{m.Current, m.Next}) {
		if each.Files[program] == m.sums[program] {
			return each.Bundle.ContainerdVersion
		}
	}
	return ""
}

// serverVersions asks each API server itself, since a load balancer would pick one and a kubelet may not list their pods.
func serverVersions(ctx context.Context, h *host.Host) (map[string]*version.Version, error) {
	const timeout = 5 * node.ShortTimeout
	client, err := cluster.Open(h, kubeconfig.KubeletPath, timeout)
	if err != nil {
		return nil, err
	}
	//nolint:staticcheck // A kubelet may read no EndpointSlice.
	endpoints := &corev1.Endpoints{ObjectMeta: metav1.ObjectMeta{Name: "kubernetes", Namespace: metav1.NamespaceDefault}}
	if _, err := client.Get(ctx, h, endpoints); err != nil {
		return nil, err
	}
	clients := []*cluster.Client{client}
	for _, subset := range endpoints.Subsets {
		for _, address := range subset.Addresses {
			direct, err := client.At("https://" + net.JoinHostPort(address.IP, strconv.Itoa(int(lo.FirstOrEmpty(subset.Ports).Port))))
			if err != nil {
				return nil, err
			}
			clients = append(clients, direct)
		}
	}
	versions := map[string]*version.Version{}
	for _, each := range clients {
		address := strings.TrimPrefix(each.Config.Host, "https://")
		err = errors.Join(err, each.Call(ctx, h, "the version of "+address, func(ctx context.Context) error {
			text, err := each.Version(ctx)
			if err != nil {
				return err
			}
			parsed, err := version.ParseGeneric(text)
			if err == nil {
				versions[address] = parsed
			}
			return err
		}))
	}
	return versions, err
}
