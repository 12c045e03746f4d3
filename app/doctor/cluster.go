package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/client/etcd"
	"slipway/app/machine/kubelet"
	"slipway/app/node"
)

const (
	etcdAnswerTime = 2 * time.Second
	// settleTime is how long a new Node may take to become Ready.
	settleTime = time.Minute
)

func (e *exam) checkEtcd(ctx context.Context) []output.Finding {
	pod := e.pods[release.Etcd]
	if pod == nil {
		return nil
	}
	client, err := etcd.Connect(e.Host, pod, etcdAnswerTime)
	if err != nil {
		return []output.Finding{found(Unknown, "%v", err)}
	}
	defer client.Close()
	members, err := client.Examine(ctx, e.Host)
	if err != nil {
		return []output.Finding{found(Unknown, "this node's member does not answer; run doctor on another control-plane node to see the rest")}
	}
	return judgeEtcd(client.WithQuotas(ctx, members))
}

// checkEtcdData says nothing while a command is unfinished, which may be about to bring the data.
func (e *exam) checkEtcdData(context.Context) []output.Finding {
	pod := e.pods[release.Etcd]
	if pod == nil || !e.Exists(kubelet.ClientCert) || e.Exists(etcd.StoreOf(pod).LogDir()) {
		return nil
	}
	if unfinished, _ := node.Unfinished(e.Host); len(unfinished) > 0 {
		return nil
	}
	return []output.Finding{found(Problem, "etcd's data is missing: there is no %s", etcd.StoreOf(pod).LogDir()).
		WithFix("if its disk is not mounted, mount it; otherwise this member cannot come back, so do not start it, and see docs/etcd.md for how to replace it")}
}

func judgeEtcd(members etcd.Members) []output.Finding {
	var findings []output.Finding
	voters := members.Voters()
	if !members.HasQuorum() {
		findings = append(findings, found(Problem, "etcd has no quorum: it needs %d of its %d voting members", members.Quorum(), len(voters)).
			WithFix("bring back the members that do not answer; if they are permanently lost, run `slipway etcd recover` (see docs/etcd.md)"))
	}
	for _, member := range members {
		remove := "remove it with `slipway etcd member remove " + member.Label() + "`"
		switch {
		case member.Learner:
			findings = append(findings, found(Warning, "the member %s is a learner, so its join has not finished and no other can begin", member.Label()).
				WithFix("run the same join again on that node, or %s", remove))
		case member.Problem != nil && member.Own && members.HasQuorum():
			findings = append(findings, found(Problem, "this node's member is not healthy, while the others have a quorum: %v", member.Problem).
				WithFix("fix any problem above, and check the network to the others; if `slipway etcd member list` on one of them no longer has this member, %s", rejoin))
		case member.Problem != nil && (!member.Answers || members.HasQuorum()):
			findings = append(findings, found(Problem, "the member %s is not healthy: %v", member.Label(), member.Problem).
				WithFix("run doctor on that node%s", lo.Ternary(members.HasQuorum(), "; if the node is permanently gone, "+remove, "")))
		case member.Quota > 0 && member.DBSize > member.Quota/10*8:
			findings = append(findings, found(Warning, "the database of %s takes %d of the %d MiB at which etcd stops taking writes; %d are in use",
				member.Label(), member.DBSize/mebibyte, member.Quota/mebibyte, member.InUse/mebibyte).WithFix(etcd.RoomAdvice))
		}
	}
	for _, alarm := range members.Alarms() {
		findings = append(findings, found(Problem, "etcd takes no writes, because of the alarm %s", alarm).WithFix("%s", alarm.Advice()))
	}
	return orOK(findings, "%d of %d members are healthy, with no alarm", len(members.Healthy()), len(members))
}

// checkNode asks with the kubelet's credentials, so it sees the API as the kubelet does.
func (e *exam) checkNode(ctx context.Context) []output.Finding {
	client, err := cluster.Open(e.Host, e.kubeletKubeconfig(), answerTime)
	if err != nil {
		return []output.Finding{found(Unknown, "the kubelet's kubeconfig cannot be used")}
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	node, err := client.Core.Nodes().Get(ctx, e.name, metav1.GetOptions{})
	switch {
	case err == nil:
		// Without the API's version there is no skew to judge.
		server, _ := client.Version(ctx)
		return append(judgeNode(node, e.now.Sub(node.CreationTimestamp.Time)), judgeSkew(node.Status.NodeInfo.KubeletVersion, server)...)
	case apierrors.IsNotFound(err):
		return []output.Finding{found(Problem, "the cluster has no Node %s", e.name).
			WithFix("if the kubelet has just started, look again; otherwise restart it, since it registers only when it starts, and check that the host name or --hostname-override is still %s", e.name)}
	case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err):
		return []output.Finding{found(Problem, "the API refuses the kubelet's credentials: %v", err).WithFix("fix any problem with its kubeconfig above; otherwise %s", rejoin)}
	}
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		return []output.Finding{found(Problem, "the API at %s has a CA that this node does not know", client.Config.Host).
			WithFix("if the node was off during `slipway certs rotate-ca --drop-old`, %s; otherwise that address leads to another cluster", rejoin)}
	}
	if explanation := report.Explain(err); explanation.Code == report.ProxyFailed {
		return []output.Finding{found(Problem, "the API at %s cannot be reached from this shell: %v", client.Config.Host, err).WithFix("%s", explanation.Fixes[0])}
	}
	return []output.Finding{found(Problem, "the API at %s cannot be reached: %v", client.Config.Host, err).
		WithFix("fix any problem above; otherwise run doctor on a control-plane node, and check the route, firewall and load balancer on the way")}
}

// judgeSkew only warns, since such a node mostly works.
func judgeSkew(kubeletVersion, serverVersion string) []output.Finding {
	own, ownErr := version.ParseSemantic(kubeletVersion)
	server, serverErr := version.ParseSemantic(serverVersion)
	switch {
	case ownErr != nil || serverErr != nil:
	case own.Minor() > server.Minor():
		return []output.Finding{found(Warning, "the kubelet (%s) is newer than the API server (%s), which Kubernetes does not support", kubeletVersion, serverVersion).
			WithFix("upgrade the control plane, or install kubelet %s", serverVersion)}
	case own.Minor()+release.MaxKubeletLag < server.Minor():
		return []output.Finding{found(Warning, "the kubelet (%s) is more than %d minor versions behind the API server (%s)", kubeletVersion, release.MaxKubeletLag, serverVersion).
			WithFix("run `slipway upgrade node`, and install kubelet %s", serverVersion)}
	}
	return nil
}

var pressures = []corev1.NodeConditionType{corev1.NodeDiskPressure, corev1.NodeMemoryPressure, corev1.NodePIDPressure}

func judgeNode(node *corev1.Node, age time.Duration) []output.Finding {
	subject := "Node " + node.Name
	if age < settleTime {
		subject += " registered only " + max(age, 0).Round(time.Second).String() + " ago and"
	}
	var findings []output.Finding
	for _, taint := range node.Spec.Taints {
		if taint.Key == cluster.UninitializedTaint {
			findings = append(findings, found(Problem, "%s is waiting for an external cloud provider to initialize it (taint %s)", subject, taint.Key).
				WithFix("install the provider's cloud-controller-manager, or read its log; until then ordinary pods are not scheduled here"))
		}
	}
	for _, condition := range node.Status.Conditions {
		if condition.Status == corev1.ConditionTrue && slices.Contains(pressures, condition.Type) {
			findings = append(findings, found(Problem, "Node %s is under %s, so pods are evicted", node.Name, condition.Type).
				WithFix("free some of that resource on this machine"))
		}
	}
	switch ready, reported := cluster.ReadyCondition(node); {
	case !reported || ready.Status == corev1.ConditionTrue:
	case age < settleTime:
		findings = append(findings, found(Warning, "%s is not Ready yet: %s", subject, ready.Message).
			WithFix("fix any problem here, and look again in a minute"))
	default:
		findings = append(findings, found(Problem, "%s is not Ready: %s", subject, ready.Message).
			WithFix("fix the other problems here; the kubelet then reports again within ten seconds"))
	}
	return orOK(findings, "Node %s is Ready", node.Name)
}
