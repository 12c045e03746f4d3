package converge

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/report"
	"slipway/app/machine/manifest"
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
)

const (
	encryptionFlag    = "encryption-provider-config"
	defaultEtcdPrefix = "/registry"
	// KeepSettingAdvice is the fix for an objection that names none of its own.
	KeepSettingAdvice = "keep the present setting with --patches, or put it into the ConfigMap kube-system/kubeadm-config"
)

// guard is a pure check of one component's replacement. It returns its reason and, if it has a special one, the fix.
type guard struct {
	component release.Component
	risk      Risk
	check     func(Replacement) (reason, fix string)
}

// guards is passed by every change to the manifests of a running node, forward or back.
var guards = []guard{
	{release.Etcd, Data, readable},
	{release.Etcd, Data, comparing(etcdKeepsItsFiles)},
	{release.Etcd, Start, comparing(etcdTakesOneStepUp)},
	{release.Etcd, Start, etcdTakesItsFlags},
	{release.Etcd, Address, keepsFlag("name")},
	{release.Etcd, Address, keepsFlag("initial-advertise-peer-urls")},
	{release.APIServer, Data, readable},
	{release.APIServer, Data, comparing(keepsEncryption)},
	{release.APIServer, Data, comparing(keepsEtcdPrefix)},
	{release.APIServer, Data, comparing(keepsOwnEtcd)},
	{release.APIServer, Address, keepsFlag("advertise-address")},
	{release.APIServer, Address, keepsFlag("secure-port")},
	{release.APIServer, Address, keepsFlag("service-cluster-ip-range")},
	{release.ControllerManager, Address, keepsFlag("cluster-cidr")},
}

// Objection is a guard's reason against a change. Fix may be empty.
type Objection struct{ Reason, Fix string }

func (o Objection) String() string {
	if o.Fix == "" {
		return o.Reason
	}
	return o.Reason + "; " + o.Fix
}

// Objections asks the guards against those risks.
func Objections(list []Replacement, risks ...Risk) (found []Objection) {
	for _, r := range list {
		for _, g := range guards {
			if g.component != r.Component || !slices.Contains(risks, g.risk) {
				continue
			}
			if reason, fix := g.check(r); reason != "" {
				found = append(found, Objection{reason, fix})
			}
		}
	}
	return found
}

// Refuse returns the Objections as an error, or nil if there are none.
func Refuse(list []Replacement, risks ...Risk) error {
	var refusals []error
	for _, objection := range Objections(list, risks...) {
		refusals = append(refusals, report.WithFix(errors.New(objection.Reason), "%s", cmp.Or(objection.Fix, KeepSettingAdvice)))
	}
	return errors.Join(refusals...)
}

// readable refuses in the place of the guards that need the present pod.
func readable(r Replacement) (reason, fix string) {
	if r.Unreadable == nil {
		return "", ""
	}
	return fmt.Sprintf("cannot tell whether %s's new manifest would keep the cluster's data: %v", r.Component, r.Unreadable),
		"repair the present one; " + checkpoint.Root + " may have an earlier copy"
}

// comparing passes a component that has no pod yet, or whose pod has never served.
func comparing(check func(Replacement) (reason, fix string)) func(Replacement) (reason, fix string) {
	return func(r Replacement) (reason, fix string) {
		if r.Now == nil || r.neverServed {
			return "", ""
		}
		return check(r)
	}
}

func keepsFlag(flag string) func(Replacement) (reason, fix string) {
	return comparing(func(r Replacement) (reason, _ string) {
		if now, next := manifest.Args(r.Now), manifest.Args(r.Next); now.Has(flag) && now.Get(flag) != next.Get(flag) {
			reason = fmt.Sprintf("%s's --%s would change from %q to %q, and the cluster's nodes and data depend on it", r.Component, flag, now.Get(flag), next.Get(flag))
		}
		return reason, ""
	})
}

func keepsEncryption(r Replacement) (reason, _ string) {
	if manifest.Args(r.Now).Has(encryptionFlag) && !manifest.Args(r.Next).Has(encryptionFlag) {
		reason = fmt.Sprintf("%s would lose --%s, and could no longer read the Secrets that are stored encrypted", r.Component, encryptionFlag)
	}
	return reason, ""
}

func keepsEtcdPrefix(r Replacement) (reason, _ string) {
	prefix := func(pod *corev1.Pod) string { return cmp.Or(manifest.Args(pod).Get("etcd-prefix"), defaultEtcdPrefix) }
	if from, to := prefix(r.Now), prefix(r.Next); from != to {
		reason = fmt.Sprintf("%s's --etcd-prefix would change from %s to %s, where it would find no data", r.Component, from, to)
	}
	return reason, ""
}

func keepsOwnEtcd(r Replacement) (reason, _ string) {
	if now, next := manifest.Args(r.Now), manifest.Args(r.Next); r.stacked && namesThisNode(now) && !namesThisNode(next) {
		reason = fmt.Sprintf("%s's --etcd-servers would change from %s to %s, away from this node's member and its data",
			r.Component, now.Get("etcd-servers"), next.Get("etcd-servers"))
	}
	return reason, ""
}

// namesThisNode reports whether an API server with these flags calls an etcd on its own machine.
func namesThisNode(args api.Args) bool {
	return slices.ContainsFunc(strings.Split(args.Get("etcd-servers"), ","), func(server string) bool {
		parsed, err := url.Parse(server)
		return err == nil && slices.Contains([]string{"localhost", "127.0.0.1", "::1", args.Get("advertise-address")}, parsed.Hostname())
	})
}
