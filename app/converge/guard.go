package converge

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/report"
	"slipway/app/converge/rollout"
	"slipway/app/machine/encryption"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/saved/checkpoint"
)

// Risk is what a change would put in danger.
type Risk int

// The risks that the guards know.
const (
	// Address is a name or a range by which others know the component. Only this risk can be accepted, by ignoring a check.
	Address Risk = iota
	// Data would be out of the cluster's reach, while every component looks healthy.
	Data
	// Start means that the new pod would exit.
	Start
	// Quorum means that etcd would stop serving. It is judged during the node's turn, when no other node restarts.
	Quorum
	// Notice only earns a warning, before the question.
	Notice
)

const (
	encryptionFlag    = encryption.Flag
	defaultEtcdPrefix = "/registry"
	// KeepSettingAdvice is the fix for an objection that names none of its own.
	KeepSettingAdvice = "keep the present setting with --patches, or put it into the ConfigMap kube-system/kubeadm-config"
)

// guard is a pure check of the facts and the plan, for one component. It returns its reason and, if it has a special one, the fix.
type guard struct {
	component release.Component
	risk      Risk
	check     func(*replacement) (reason, fix string)
}

// guards is passed by every change to a running node, forward or back.
var guards = []guard{
	{release.Etcd, Data, readable},
	{release.Etcd, Data, comparing(etcdKeepsItsFiles)},
	{release.Etcd, Data, etcdFoundsNoCluster},
	{release.Etcd, Start, comparing(etcdTakesOneStepUp)},
	{release.Etcd, Start, etcdTakesItsFlags},
	{release.Etcd, Start, etcdHasRoom},
	{release.Etcd, Quorum, keepsQuorum},
	{release.Etcd, Address, keepsFlag("name")},
	{release.Etcd, Address, keepsFlag("initial-advertise-peer-urls")},
	{release.APIServer, Data, readable},
	{release.APIServer, Data, comparing(keepsEncryption)},
	{release.APIServer, Data, comparing(keepsSecretsReadable)},
	{release.APIServer, Data, comparing(keepsEtcdPrefix)},
	{release.APIServer, Data, comparing(keepsOwnEtcd)},
	{release.APIServer, Address, keepsFlag("advertise-address")},
	{release.APIServer, Address, keepsFlag("secure-port")},
	{release.APIServer, Address, keepsFlag("service-cluster-ip-range")},
	{release.ControllerManager, Address, keepsFlag("cluster-cidr")},
	{release.Kubelet, Start, eachPod(hasOneManifest)},
	{release.Kubelet, Start, eachPod(comparing(findsItsNewFiles))},
	{release.Kubelet, Notice, kubeletKeepsItsMinor},
	{release.Kubelet, Notice, otherPodsSeeTheFiles},
}

// Objection is a guard's reason against a change. Fix may be empty.
type Objection struct{ Reason, Fix string }

func (o Objection) String() string { return strings.TrimSuffix(o.Reason+"; "+o.Fix, "; ") }

// Objections asks the guards against those risks.
func (p *Plan) Objections(risks ...Risk) (found []Objection) {
	for _, g := range lo.Filter(guards, func(g guard, _ int) bool { return slices.Contains(risks, g.risk) }) {
		if reason, fix := g.check(p.pods[g.component]); reason != "" {
			found = append(found, Objection{reason, fix})
		}
	}
	return found
}

// Reasons returns the Objections as sentences.
func (p *Plan) Reasons(risks ...Risk) []string {
	return lo.Map(p.Objections(risks...), func(objection Objection, _ int) string { return objection.String() })
}

// Refuse returns the Objections as an error, or nil if there are none.
func (p *Plan) Refuse(risks ...Risk) error {
	return errors.Join(lo.Map(p.Objections(risks...), func(objection Objection, _ int) error {
		return report.Refused.WithFix(errors.New(objection.Reason), "%s", cmp.Or(objection.Fix, KeepSettingAdvice))
	})...)
}

// readable refuses in the place of the guards that need the present pod.
func readable(r *replacement) (reason, fix string) {
	if r.unreadable == nil || r.next == nil {
		return "", ""
	}
	return fmt.Sprintf("cannot tell whether %s's new manifest would keep the cluster's data: %v", r.component, r.unreadable),
		"repair the present one; " + checkpoint.Root + " may have an earlier copy"
}

// comparing passes a component that has no pod yet, whose manifest stays, or whose pod has never served.
func comparing(check func(*replacement) (reason, fix string)) func(*replacement) (reason, fix string) {
	return func(r *replacement) (reason, fix string) {
		if r.now == nil || r.next == nil || r.neverServed {
			return "", ""
		}
		return check(r)
	}
}

// eachPod gives the first objection of a check that holds for all the static pods.
func eachPod(check func(*replacement) (reason, fix string)) func(*replacement) (reason, fix string) {
	return func(r *replacement) (reason, fix string) {
		for _, component := range manifest.All {
			if reason, fix = check(r.pods[component]); reason != "" {
				break
			}
		}
		return reason, fix
	}
}

// hasOneManifest refuses to change a pod that another file defines too: the kubelet would go on running either.
func hasOneManifest(r *replacement) (reason, fix string) {
	// To go back is no worse than to stay.
	if r.next == nil || r.goesBack {
		return "", ""
	}
	for _, path := range lo.Without(r.Facts.Manifests, manifest.Path(r.component)) {
		data, _ := r.Facts.ReadFile(path)
		if pod, err := manifest.Parse(data); err == nil && pod.Name == r.next.Name && pod.Namespace == r.next.Namespace {
			return fmt.Sprintf("%s also defines the pod %s, so the kubelet may run that in place of the new one", path, pod.Name),
				"move the copy out of " + manifest.Dir + ", where every file counts whose name does not begin with a dot"
		}
	}
	return "", ""
}

// findsItsNewFiles is for a node that takes over a setting from another. Only a file that is known to be absent refuses.
func findsItsNewFiles(r *replacement) (reason, fix string) {
	certs := pki.Dir(r.certificatesDir)
	missing := slices.DeleteFunc(lo.Without(manifest.NeededFiles(r.next, certs), manifest.NeededFiles(r.now, certs)...), func(path string) bool {
		_, err := r.Facts.ReadFile(path)
		return !errors.Is(err, fs.ErrNotExist)
	})
	if len(missing) > 0 && !r.goesBack {
		reason = fmt.Sprintf("%s would need %s, which this machine lacks", r.component, strings.Join(missing, ", "))
	}
	return reason, "create that, or copy it from the node that has it"
}

func keepsFlag(flag string) func(*replacement) (reason, fix string) {
	return comparing(func(r *replacement) (reason, _ string) {
		if now, next := manifest.Args(r.now), manifest.Args(r.next); now.Has(flag) && now.Get(flag) != next.Get(flag) {
			reason = fmt.Sprintf("%s's --%s would change from %q to %q, and the cluster's nodes and data depend on it", r.component, flag, now.Get(flag), next.Get(flag))
		}
		return reason, ""
	})
}

func keepsEtcdPrefix(r *replacement) (reason, _ string) {
	prefix := func(pod *corev1.Pod) string { return cmp.Or(manifest.Args(pod).Get("etcd-prefix"), defaultEtcdPrefix) }
	if from, to := prefix(r.now), prefix(r.next); from != to {
		reason = fmt.Sprintf("%s's --etcd-prefix would change from %s to %s, where it would find no data", r.component, from, to)
	}
	return reason, ""
}

func keepsOwnEtcd(r *replacement) (reason, _ string) {
	if now, next := manifest.Args(r.now), manifest.Args(r.next); r.stacked && namesThisNode(now) && !namesThisNode(next) {
		reason = fmt.Sprintf("%s's --etcd-servers would change from %s to %s, away from this node's member and its data",
			r.component, now.Get("etcd-servers"), next.Get("etcd-servers"))
	}
	return reason, ""
}

// namesThisNode reports whether an API server with these flags calls an etcd on its own machine.
func namesThisNode(args api.Args) bool {
	return lo.Some(api.Hosts(args.Get("etcd-servers")), []string{"localhost", "127.0.0.1", "::1", args.Get("advertise-address")})
}

// kubeletKeepsItsMinor has nothing to say if either version is unknown, or if the change is what was asked for.
func kubeletKeepsItsMinor(r *replacement) (reason, fix string) {
	if !r.stops || r.NewKubelet {
		return "", ""
	}
	running, runningErr := r.Facts.RunningKubelet()
	installed, installedErr := r.Facts.InstalledKubelet()
	if runningErr != nil || installedErr != nil || running.Minor() == installed.Version.Minor() {
		return "", ""
	}
	return fmt.Sprintf("this restarts the kubelet, which takes it from v%s to the installed %s", running, installed),
		"a kubelet should not change its minor under running pods, so drain the node first"
}

// otherPodsSeeTheFiles finds other software's static pods that mount a single file. The mount keeps the content that is replaced.
func otherPodsSeeTheFiles(r *replacement) (reason, fix string) {
	var stale []string
	for _, path := range r.Facts.Manifests {
		data, _ := r.Facts.ReadFile(path)
		pod, err := manifest.Parse(data)
		if err != nil || slices.Contains(manifest.Paths(manifest.All), path) || rollout.IsCompanion(pod) && slices.Contains(r.Restarts, release.APIServer) {
			continue
		}
		for _, file := range r.Files {
			isMounted := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil && v.HostPath.Path == file.Path })
			if now, _ := r.Facts.ReadFile(file.Path); isMounted && !bytes.Equal(now, file.Data) {
				stale = append(stale, fmt.Sprintf("the static pod %s keeps the old %s", pod.Name, file.Path))
			}
		}
	}
	return strings.Join(stale, ", and "), "a file that is mounted singly is only read again at a restart, so afterwards stop the pod's container with crictl"
}
