package rotate

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/converge/staged"
	"slipway/app/machine/pki"
	"slipway/app/node"
	"slipway/app/objects/stages"
)

// lockout is one sort of thing that would lose its access with the old CA.
type lockout struct {
	what, fix string
	find      func(context.Context, *host.Host, *staged.Run, []stages.Member) ([]string, error)
}

var lockouts = []lockout{
	{"nodes that lag", "run `slipway certs rotate-ca` on the nodes that lag", laggingNodes},
	{"pods from before the rotation", "restart the pods, as with `kubectl rollout restart`; most programs read the CA only once", oldPods},
	{"token Secrets that the old key has signed", "delete the field data.token of each Secret, which has it signed again, and hand the new token out", oldTokens},
	{"kubelets that serve a certificate of the old CA", "on each such node remove /var/lib/kubelet/pki/kubelet-server-current.pem, restart the kubelet, and approve its request; " +
		"for one that joined with --identity, issue a new file and run its join again", oldServers},
}

// Unlock ends the old trust only if it was asked to, and knows of nothing that depends on it.
func (w *Rotate) Unlock(ctx context.Context, h *host.Host, r *staged.Run) (bool, error) {
	if !w.DropOld {
		return false, nil
	}
	members, err := stages.Members(ctx, h, r.Client)
	if err != nil {
		return false, err
	}
	awaited, _ := r.Job.Behind(members)
	for _, member := range members {
		if member.ControlPlane && (!member.Reports || slices.Contains(awaited, member.Name)) {
			return false, report.Refused.WithFix(fmt.Errorf("the control-plane node %s is off or lags", member.Name), "run `slipway certs rotate-ca` there, or remove it from the cluster")
		}
	}
	var found, fixes []string
	for _, each := range lockouts {
		names, err := each.find(ctx, h, r, members)
		if err != nil {
			return false, err
		}
		if len(names) > 0 {
			// The refusal names only the first few.
			if w.Force || len(names) > report.MostListed {
				h.Log.Warnf("this would lock out %s:\n  %s", each.what, strings.Join(names, "\n  "))
			}
			found, fixes = append(found, each.what+": "+report.List(names)), append(fixes, each.fix)
		}
	}
	if found != nil && !w.Force {
		return false, report.Refused.WithFix(errors.New("the old CA stays, since it is still needed by\n"+strings.Join(found, "\n")),
			"%s\nor pass --force, which locks them out", strings.Join(fixes, "\n"))
	}
	r.Agreed = false
	return true, r.Ask(h, "Stop trusting the old "+strings.Join(namesOf(r.Job), ", ")+"? Every kubeconfig and token from before the rotation stops working, and this cannot be undone.")
}

func laggingNodes(_ context.Context, _ *host.Host, r *staged.Run, members []stages.Member) ([]string, error) {
	awaited, leftOut := r.Job.Behind(members)
	return append(awaited, leftOut...), nil
}

func oldPods(ctx context.Context, h *host.Host, r *staged.Run, _ []stages.Member) (names []string, err error) {
	if r.Job.Stage().Name != kubelets {
		return nil, nil
	}
	err = cluster.Each(ctx, h, r.Client, "the list of pods", r.Client.Core.Pods("").List, metav1.ListOptions{}, func(pod *corev1.Pod) {
		if isOldPod(r.Job, pod) {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	})
	return names, err
}

// isOldPod is true of one that has a token or the CA, and a process that may have read the old one.
func isOldPod(job *stages.Job, pod *corev1.Pod) bool {
	isOld := func(status corev1.ContainerStatus) bool {
		return status.State.Running != nil && status.State.Running.StartedAt.Time.Before(job.Renewed)
	}
	hasAccess := slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return lo.FromPtr(volume.ConfigMap).Name == rootCAs || slices.ContainsFunc(lo.FromPtr(volume.Projected).Sources, func(source corev1.VolumeProjection) bool {
			return source.ServiceAccountToken != nil || lo.FromPtr(source.ConfigMap).Name == rootCAs
		})
	})
	return hasAccess && pod.DeletionTimestamp == nil && pod.CreationTimestamp.Time.Before(job.Renewed) &&
		slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), isOld)
}

func oldTokens(ctx context.Context, h *host.Host, r *staged.Run, _ []stages.Member) (names []string, err error) {
	anchor, found := anchorOf(r.Job, pki.ServiceAccount)
	if !found {
		return nil, nil
	}
	options := metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeServiceAccountToken)}
	err = cluster.Each(ctx, h, r.Client, "the token Secrets", r.Client.Core.Secrets("").List, options, func(secret *corev1.Secret) {
		if token := secret.Data[corev1.ServiceAccountTokenKey]; len(token) > 0 && mayBeSignedBy(string(token), anchor.Old) {
			names = append(names, secret.Namespace+"/"+secret.Name)
		}
	})
	return names, err
}

// mayBeSignedBy reads a token's key ID, which is the same hash as a pin. The oldest tokens have none.
func mayBeSignedBy(token, pin string) bool {
	var header struct {
		KeyID string `json:"kid"`
	}
	encoded, _, _ := strings.Cut(token, ".")
	text, _ := base64.RawURLEncoding.DecodeString(encoded)
	_ = json.Unmarshal(text, &header)
	hash, _ := base64.RawURLEncoding.DecodeString(header.KeyID)
	return header.KeyID == "" || "sha256:"+hex.EncodeToString(hash) == pin
}

// oldServers passes a kubelet that does not answer here.
func oldServers(ctx context.Context, h *host.Host, r *staged.Run, members []stages.Member) ([]string, error) {
	anchor, found := anchorOf(r.Job, pki.ClusterCA)
	bundle, err := pki.ReadCerts(h, r.Certs().Cert(pki.ClusterCA))
	if !found || err != nil {
		return nil, err
	}
	// Nothing is sent, and the certificate is only looked at.
	dialer := &tls.Dialer{NetDialer: &net.Dialer{Timeout: node.ShortTimeout}, Config: &tls.Config{InsecureSkipVerify: true}}
	names := make([]string, len(members))
	var asking errgroup.Group
	asking.SetLimit(32)
	for i, member := range members {
		asking.Go(func() error {
			if conn, err := dialer.DialContext(ctx, "tcp", member.Kubelet); err == nil {
				defer conn.Close()
				names[i] = lo.Ternary(isFromOld(anchor, bundle, conn.(*tls.Conn).ConnectionState().PeerCertificates[0]), member.Name, "")
			}
			return nil
		})
	}
	err = asking.Wait()
	return lo.Compact(names), err
}
