package cri

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/wait"
)

// busyTimeout is for a container that the kubelet was starting or removing as it stopped.
// The runtime goes on with that, and refuses to remove the pod meanwhile.
const busyTimeout = 15 * time.Second

// endedMeanwhile is what containerd says if a container ends while it is being stopped. Other failures
// to stop a pod, such as a network plugin's, last, and a node has too many pods to wait for each.
const endedMeanwhile = "ttrpc: closed"

// Container is one run of a component.
type Container struct {
	ID              string
	Component       release.Component
	Running, Exited bool
	Created         time.Time
	Finished        time.Time
	ExitCode        int32
	// Attempt counts the earlier runs of the same pod.
	Attempt    uint32
	PodCreated time.Time
	// Reason and Message are the runtime's words on why it ended, such as OOMKilled.
	Reason, Message string
	LogPath         string
}

// Pod is a pod sandbox.
type Pod struct {
	ID, Name, Namespace string
	// Static pods come from a manifest, not from the API.
	Static  bool
	Created time.Time
}

// StaticPods returns the sandboxes of a control-plane component, newest first.
func (r *Runtime) StaticPods(ctx context.Context, component release.Component) ([]Pod, error) {
	// The labels of the manifest can be patched away; the kubelet's own cannot.
	return r.pods(ctx, func(sandbox *runtimeapi.PodSandbox) bool {
		node, isNamed := strings.CutPrefix(sandbox.GetMetadata().GetName(), string(component)+"-")
		labelled, hasLabel := sandbox.GetLabels()["component"]
		return sandbox.GetMetadata().GetNamespace() == "kube-system" && isStatic(sandbox) &&
			isNamed && node != "" && (!hasLabel || labelled == string(component))
	})
}

// Pods returns every sandbox, newest first.
func (r *Runtime) Pods(ctx context.Context) ([]Pod, error) {
	return r.pods(ctx, func(*runtimeapi.PodSandbox) bool { return true })
}

func (r *Runtime) pods(ctx context.Context, keep func(*runtimeapi.PodSandbox) bool) ([]Pod, error) {
	response, err := r.service.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	var pods []Pod
	for _, sandbox := range response.GetItems() {
		if keep(sandbox) {
			pods = append(pods, Pod{
				ID:        sandbox.GetId(),
				Name:      sandbox.GetMetadata().GetName(),
				Namespace: sandbox.GetMetadata().GetNamespace(),
				Static:    isStatic(sandbox),
				Created:   time.Unix(0, sandbox.GetCreatedAt()),
			})
		}
	}
	slices.SortFunc(pods, func(a, b Pod) int { return b.Created.Compare(a.Created) })
	return pods, err
}

// Containers returns the runs of a control-plane component that the runtime remembers, newest first.
func (r *Runtime) Containers(ctx context.Context, component release.Component) ([]Container, error) {
	pods, err := r.StaticPods(ctx, component)
	if err != nil || len(pods) == 0 {
		return nil, err
	}
	filter := &runtimeapi.ContainerFilter{LabelSelector: map[string]string{"io.kubernetes.container.name": string(component)}}
	response, err := r.service.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: filter})
	if err != nil {
		return nil, err
	}
	var containers []Container
	for _, listed := range response.GetContainers() {
		pod := slices.IndexFunc(pods, func(pod Pod) bool { return pod.ID == listed.GetPodSandboxId() })
		if pod < 0 {
			continue
		}
		detail, err := r.service.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: listed.GetId()})
		if status.Code(err) == codes.NotFound {
			continue
		}
		if err != nil {
			return nil, err
		}
		state := detail.GetStatus()
		containers = append(containers, Container{
			ID:         listed.GetId(),
			Component:  component,
			Running:    state.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING,
			Exited:     state.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED,
			Created:    time.Unix(0, state.GetCreatedAt()),
			Finished:   time.Unix(0, state.GetFinishedAt()),
			ExitCode:   state.GetExitCode(),
			Attempt:    listed.GetMetadata().GetAttempt(),
			PodCreated: pods[pod].Created,
			Reason:     state.GetReason(),
			Message:    state.GetMessage(),
			LogPath:    state.GetLogPath(),
		})
	}
	slices.SortFunc(containers, func(a, b Container) int { return b.Created.Compare(a.Created) })
	return containers, nil
}

// Process is what a container was started with. What the runtime does not tell is empty.
type Process struct {
	// Image is any of that image's names.
	Image string
	Args  []string
}

// Process asks for it.
func (r *Runtime) Process(ctx context.Context, container Container) (Process, error) {
	detail, err := r.service.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.ID, Verbose: true})
	var info struct {
		RuntimeSpec struct{ Process struct{ Args []string } }
	}
	// CRI leaves this text to each runtime.
	_ = json.Unmarshal([]byte(detail.GetInfo()["info"]), &info)
	return Process{Image: detail.GetStatus().GetImage().GetImage(), Args: info.RuntimeSpec.Process.Args}, err
}

// Stop sends the container its stop signal, and kills it if it is still there after grace.
func (r *Runtime) Stop(ctx context.Context, h *host.Host, container Container, grace time.Duration) error {
	return h.Apply(ctx, host.Change{Verb: host.Stop, Target: string(container.Component)}, func() error {
		busy := wait.GracePeriod{Limit: busyTimeout}
		return wait.For(ctx, h.Log, "the end of "+string(container.Component), grace+callTimeout, func(ctx context.Context) error {
			_, err := r.service.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: container.ID, Timeout: int64(grace.Seconds())})
			return busy.Check(ignoreGone(err))
		})
	})
}

// Remove kills whatever still runs in a sandbox, and removes it.
func (r *Runtime) Remove(ctx context.Context, h *host.Host, pod Pod) error {
	return h.Apply(ctx, host.Change{Verb: host.Remove, Target: "pod " + pod.Namespace + "/" + pod.Name}, func() error {
		busy := wait.GracePeriod{Limit: busyTimeout}
		return wait.For(ctx, h.Log, "the end of pod "+pod.Name, 3*callTimeout, func(ctx context.Context) error {
			_, err := r.service.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.ID})
			if ignoreGone(err) == nil {
				_, err = r.service.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: pod.ID})
			} else if !strings.Contains(err.Error(), endedMeanwhile) {
				return wait.Fatal(err)
			}
			return busy.Check(ignoreGone(err))
		})
	})
}

func isStatic(sandbox *runtimeapi.PodSandbox) bool {
	return sandbox.GetAnnotations()["kubernetes.io/config.source"] == "file"
}

func ignoreGone(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}
