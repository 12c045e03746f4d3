package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/health"
	"slipway/app/client/cluster"
	"slipway/app/client/cri"
	"slipway/app/converge"
	"slipway/app/converge/rollout"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/node"
	"slipway/app/objects/drift"
	"slipway/app/objects/versions"
)

// Drift only earns warnings, since such a node works.

const reconfigure = "run `slipway reconfigure`, which shows the difference and asks"

// storedConfig is this node as the cluster's config has it.
type storedConfig struct {
	node   *api.Node
	client *cluster.Client
}

func readStored(ctx context.Context, h *host.Host) (stored storedConfig, err error) {
	h = h.Silently()
	if stored.client, err = cluster.Open(h, node.Kubeconfig(h, ""), node.ShortTimeout); err != nil {
		return stored, err
	}
	if err = stored.client.Ping(ctx); err == nil {
		stored.node, err = node.Read(ctx, h, stored.client)
	}
	return stored, err
}

func (e *exam) checkConfig(ctx context.Context) []output.Finding {
	stored, err := e.stored()
	if err != nil {
		return []output.Finding{e.withoutConfig(ctx, stored, err)}
	}
	self := stored.node
	if running, err := manifest.Release(e.Host); err == nil && running.String() != self.Release.String() {
		lag := versions.Versions{Configured: self.Release, Pods: map[release.Component]map[string]string{release.APIServer: {e.name: running.String()}}}.Lag()
		if state, step := lag.NextStep(); state != "" {
			return []output.Finding{found(Warning, "%s", state).WithFix("%s", step)}
		}
	}
	findings := slices.Concat(e.driftOfFiles(ctx, self), e.driftOfNames(self), e.driftOfProcesses(ctx))
	return orOK(findings, "the files, certificates and processes are as the cluster's config says")
}

// withoutConfig tells an endpoint that does not lead to a healthy API server here from the causes that other checks name.
func (e *exam) withoutConfig(ctx context.Context, stored storedConfig, err error) output.Finding {
	unknown := found(Unknown, "the cluster's config cannot be read: %v", err)
	if explanation := report.Explain(err); explanation.Code == report.ProxyFailed {
		return found(Warning, "%v", err).WithFix("%s", explanation.Fixes[0])
	}
	probe, probeErr := health.For(e.Host, release.APIServer)
	if probeErr != nil || stored.client == nil || probe.Check(ctx) != nil {
		return unknown
	}
	local := manifest.LocalAPI(e.pods[release.APIServer])
	direct, directErr := stored.client.At(api.Endpoint{Host: local.AdvertiseAddress, Port: local.BindPort}.URL())
	if directErr != nil || direct.Ping(ctx) != nil || stored.client.Ping(ctx) == nil {
		return unknown
	}
	return found(Problem, "this node's API server answers, but the cluster's endpoint %s in %s does not: %v", stored.client.Config.Host, kubeconfig.Admin, err).
		WithFix("repair the load balancer, or give the endpoint's name or address to a control-plane node that runs")
}

func (e *exam) driftOfFiles(ctx context.Context, self *api.Node) (findings []output.Finding) {
	trial, wanted := e.Trial(), node.Description{Node: self, KubeletFlags: node.FlagsKept}
	err := wanted.Recall(trial, api.Patches{})
	var files []host.File
	if wanted.ProxyEnv = node.InstalledProxyEnv(trial); err == nil {
		files, err = converge.Render(ctx, trial, wanted, append(slices.Clone(manifest.Components(self)), release.Kubelet)...)
	}
	if err != nil {
		return []output.Finding{found(Unknown, "cannot tell which files the config gives: %v", err)}
	}
	fix := reconfigure + lo.Ternary(wanted.Remembered, "", "; this node has no record of its patches, so name any with --patches")
	if own, err := kubelet.Version(ctx, e.Host); err == nil && !self.ControlPlane && own.Version.Minor() < self.Release.Version.Minor() {
		fix = "if this worker has not had its upgrade to " + self.Release.String() + ", run `slipway upgrade node`; otherwise " + fix
	}
	for _, file := range converge.Changed(e.Host, files) {
		finding := found(Warning, "%s differs from the cluster's config", file.Path).WithFix("%s", fix)
		finding.Evidence = e.changedLines(file)
		findings = append(findings, finding)
	}
	return findings
}

// changedLines are those of a diff from the file on disk, up to a screenful.
func (e *exam) changedLines(file host.File) []string {
	const most = 12
	present, _ := e.ReadFile(file.Path)
	diff := report.Diff(file.Path, string(present), string(file.Data), 0)
	for component, pod := range e.pods {
		if wanted, err := manifest.Parse(file.Data); err == nil && manifest.Path(component) == file.Path {
			diff = converge.PodDiff(component, withoutValues(pod), withoutValues(wanted), 0)
		}
	}
	lines := slices.DeleteFunc(lo.Drop(report.Lines(diff), 2), func(line string) bool { return strings.HasPrefix(line, "@@") })
	if len(lines) > most {
		return append(lines[:most], fmt.Sprintf("and %d more lines", len(lines)-most))
	}
	return lines
}

func (e *exam) driftOfNames(self *api.Node) (findings []output.Finding) {
	for _, spec := range pki.Specs {
		if !self.ControlPlane || spec.Issuer == "" || !spec.NeededBy(&self.Cluster) {
			continue
		}
		path := pki.Dir(self.Cluster.CertificatesDir).Cert(spec.File)
		// One that cannot be read is a finding of its own.
		if chain, err := pki.ReadCerts(e.Host, path); err == nil {
			if missing := spec.Identity(self).MissingFrom(chain[0]); len(missing) > 0 {
				findings = append(findings, found(Warning, "%s lacks %s, which the cluster's config has", path, strings.Join(missing, ", ")).WithFix(reconfigure))
			}
		}
	}
	return findings
}

func (e *exam) driftOfProcesses(ctx context.Context) (findings []output.Finding) {
	if service, err := e.Service(ctx, kubelet.ServiceName); err == nil && service.Running && !service.Started.IsZero() && kubelet.Stale(e.Host, service) {
		findings = append(findings, found(Warning, "the kubelet has not been restarted since its files changed").
			WithFix("after an upgrade, install the new kubelet and restart it; otherwise %s", reconfigure))
	}
	if _, err := e.runtime(); err != nil {
		return findings
	}
	stale, _ := rollout.Stale(ctx, e.Host, cri.At(e.Host, e.socket), nil)
	for _, component := range manifest.Present(e.Host) {
		if difference := rollout.Differs(ctx, e.Host, e.socket, component); difference != "" {
			findings = append(findings, found(Warning, "the %s that runs is not the one of its manifest: %s", component, difference).
				WithFix("fix any problem with the manifests or the kubelet above; then %s", reconfigure))
		} else if slices.Contains(stale, component) {
			findings = append(findings, found(Warning, "%s has not been restarted since a file that it reads changed", component).WithFix(reconfigure))
		}
	}
	return findings
}

// checkOtherNodes needs the rights of a control-plane node.
func (e *exam) checkOtherNodes(ctx context.Context) (findings []output.Finding) {
	stored, err := e.stored()
	if err != nil || !stored.node.ControlPlane {
		return nil
	}
	running, err := versions.Survey(ctx, e.Silently(), stored.client, stored.node, stored.node.Release)
	if err != nil {
		return []output.Finding{found(Unknown, "%v", err)}
	}
	// This node's control plane has a check of its own.
	delete(running.Pods[release.APIServer], e.name)
	if state, step := running.Lag().NextStep(); state != "" {
		findings = append(findings, found(Warning, "%s", state).WithFix("%s", step))
	}
	lag, err := drift.OfOtherNodes(ctx, e.Silently(), stored.client, stored.node)
	if len(lag.Nodes) > 0 {
		findings = append(findings, found(Warning, "these nodes differ from the cluster's config: %s", lag).
			WithFix("run `slipway reconfigure` on each, one at a time; it changes nothing where a patch of that node makes the difference"))
	}
	if err != nil {
		findings = append(findings, found(Unknown, "%v", err))
	} else if len(lag.Unknown) > 0 {
		findings = append(findings, found(Unknown, "these kubelets did not say which settings they have: %s", report.List(lag.Unknown)))
	}
	return orOK(findings, "none lags behind the cluster's config")
}
