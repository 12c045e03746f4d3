// Package doctor examines a node from its own files and processes, and changes nothing.
// The API adds to what it finds, but is not needed.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	corev1 "k8s.io/api/core/v1"

	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/diagnose"
	"slipway/app/client/cri"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/node"
)

const (
	// answerTime is how long anything is waited for.
	answerTime = 5 * time.Second
	// history is how far back logs are read. It exceeds the kubelet's longest back-off.
	history = 10 * time.Minute
)

// exam holds what the checks share.
type exam struct {
	*host.Host
	now     time.Time
	name    string
	socket  string
	kubelet kubelet.Settings
	// pods holds the control plane's manifests that parse.
	pods map[release.Component]*corev1.Pod

	runtime  func() (cri.Info, error)
	problems func() []diagnose.Problem
	stored   func() (storedConfig, error)
}

type check struct {
	name string
	// run returns nothing if the check does not apply to this node.
	run func(context.Context) []output.Finding
}

func (e *exam) checks() []check {
	checks := []check{
		{"setup", e.checkSetup},
		{"disk", e.checkDisk},
		{"etcd-data", e.checkEtcdData},
		{"saved", e.checkSaved},
		{BackupCheck, e.checkBackup},
		{"address", e.checkAddress},
		{"certificates", e.checkCertificates},
		{"kubeconfigs", e.checkKubeconfigs},
		{"runtime", e.checkRuntime},
		{"cgroup-driver", e.checkCgroupDriver},
		{"swap", e.checkSwap},
		{"kubelet", e.checkKubelet},
		{"manifests", e.checkManifests},
		// Without a quorum every pod is unhealthy, and no proxy finds a server.
		{"etcd-cluster", e.checkEtcd},
	}
	for _, component := range manifest.Present(e.Host) {
		checks = append(checks, check{string(component), func(ctx context.Context) []output.Finding { return e.checkPod(ctx, component) }})
	}
	return append(checks, check{"failover", e.checkFailover}, check{"node", e.checkNode},
		check{"config", e.checkConfig}, check{"stages", e.checkStages}, check{"other-nodes", e.checkOtherNodes}, check{"pod-network", e.checkPodNetwork})
}

// Examine runs every check. An empty socket means the one that the kubelet uses.
func Examine(ctx context.Context, h *host.Host, socket string) output.DoctorReport {
	e := newExam(ctx, h, socket)
	checks := e.checks()
	if !e.isNode() {
		checks = checks[:1]
	}
	results := parallel.Map(checks, func(check check, _ int) []output.Finding { return check.run(ctx) })

	report := output.DoctorReport{APIVersion: output.DoctorVersion, Node: e.name, ControlPlane: h.Exists(manifest.Path(release.APIServer))}
	for i, findings := range results {
		for _, finding := range findings {
			finding.Check = checks[i].name
			report.Findings = append(report.Findings, finding)
		}
	}
	report.Problems = lo.CountBy(report.Findings, func(finding output.Finding) bool { return finding.Status == Problem })
	return report
}

func newExam(ctx context.Context, h *host.Host, socket string) *exam {
	e := &exam{Host: h, now: time.Now(), kubelet: kubelet.ReadSettings(ctx, h), pods: map[release.Component]*corev1.Pod{}}
	// Without a certificate that proves the name, the kubelet's own choice of one stands.
	proven, _ := kubelet.NodeName(h)
	hostname, _ := kubelet.Hostname()
	e.name = cmp.Or(proven, e.kubelet.Args.Get(kubelet.NameFlag), hostname)
	if e.socket = cmp.Or(socket, e.kubelet.Socket()); filepath.IsAbs(e.socket) {
		e.socket = "unix://" + e.socket
	}
	for _, component := range manifest.All {
		if pod, err := manifest.Read(h, component); err == nil {
			e.pods[component] = pod
		}
	}
	e.runtime = sync.OnceValues(func() (cri.Info, error) {
		ctx, cancel := context.WithTimeout(ctx, answerTime)
		defer cancel()
		return cri.At(h, e.socket).Info(ctx)
	})
	e.problems = sync.OnceValue(func() []diagnose.Problem {
		return diagnose.Examine(ctx, h, diagnose.Scope{Socket: e.socket, Components: manifest.Present(h), Since: e.now.Add(-history)})
	})
	e.stored = sync.OnceValues(func() (storedConfig, error) { return readStored(ctx, h) })
	return e
}

// isNode reports whether anybody has begun to make this machine a node.
func (e *exam) isNode() bool {
	return len(manifest.Present(e.Host)) > 0 ||
		slices.ContainsFunc([]string{e.kubeletKubeconfig(), kubeconfig.Path(kubeconfig.BootstrapKubelet), kubelet.ConfigFile}, e.Exists)
}

// diagnosed returns what the component's own logs show to be wrong with it.
func (e *exam) diagnosed(component release.Component) []output.Finding {
	for _, problem := range e.problems() {
		if problem.Component == component {
			return []output.Finding{{Status: Problem, Message: problem.Error(), Evidence: problem.Evidence, Fix: problem.Fix}}
		}
	}
	return nil
}

// flag returns a flag of a static pod, or "".
func (e *exam) flag(component release.Component, name string) string {
	if pod := e.pods[component]; pod != nil {
		return manifest.Args(pod).Get(name)
	}
	return ""
}

func (e *exam) kubeletKubeconfig() string {
	return cmp.Or(e.kubelet.Args.Get("kubeconfig"), kubeconfig.KubeletPath)
}

// checkSetup finds the commands that began to change this node and did not finish.
func (e *exam) checkSetup(context.Context) (findings []output.Finding) {
	operations, err := node.Unfinished(e.Host)
	if errors.Is(err, fs.ErrPermission) {
		findings = append(findings, found(Unknown, "%v", err))
	} else if err != nil {
		findings = append(findings, found(Problem, "%v", err).WithFix("use the slipway that wrote the file, or delete it"))
	}
	for _, operation := range operations {
		findings = append(findings, found(Problem, "%s", operation.Summary).WithFix("%s", operation.Fix))
	}
	if operations == nil && !e.isNode() {
		findings = append(findings, found(Problem, "this machine is not a node").WithFix("run `slipway init` or `slipway join`"))
	}
	return findings
}

// The statuses. Only a Problem fails the examination.
const (
	OK output.Status = "ok"
	// Unknown is what another finding kept from being examined.
	Unknown output.Status = "unknown"
	Warning output.Status = "warning"
	Problem output.Status = "problem"
)

func found(status output.Status, format string, args ...any) output.Finding {
	return output.Finding{Status: status, Message: report.Redact(fmt.Sprintf(format, args...))}
}

// orOK returns the findings, or says that all is well if there are none.
func orOK(findings []output.Finding, format string, args ...any) []output.Finding {
	if len(findings) > 0 {
		return findings
	}
	return []output.Finding{found(OK, format, args...)}
}

// Text renders the report for people.
func Text(r output.DoctorReport) string {
	var text strings.Builder
	width := 0
	for _, finding := range r.Findings {
		width = max(width, len(finding.Check))
	}
	const indent = "         "
	for _, finding := range r.Findings {
		status := string(finding.Status)
		if finding.Status == Problem || finding.Status == Warning {
			status = strings.ToUpper(status)
		}
		fmt.Fprintf(&text, "%-*s%-*s  %s\n", len(indent), status, width, finding.Check, finding.Message)
		for _, line := range finding.Evidence {
			text.WriteString(indent + "| " + line + "\n")
		}
		if finding.Fix != "" {
			text.WriteString(indent + "fix: " + finding.Fix + "\n")
		}
	}
	return text.String()
}
