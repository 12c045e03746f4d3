package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/fleet/remote"
	"slipway/app/objects/drain"
)

// step is one thing that is done to a host. Each can be repeated.
type step string

const (
	install           step = "install"
	prepare           step = "prepare"
	importImages      step = "images"
	initialize        step = "init"
	installPodNetwork step = "pod-network"
	restore           step = "restore"
	scheduleBackups   step = "schedule"
	join              step = "join"
	awaitReady        step = "ready"
	upgradeFirst      step = "upgrade apply"
	upgradeNode       step = "upgrade node"
	reconfigure       step = "reconfigure"
	mark              step = "mark"
	drainNode         step = "drain"
	restartKubelet    step = "kubelet"
	uncordon          step = "uncordon"
	checkQuorum       step = "quorum"
	reset             step = "reset"
	removeMember      step = "member"
	deleteNode        step = "delete"
)

const (
	readyTimeout = 5 * time.Minute
	// askAgain spaces the questions of a wait, of which many may run at once through one host.
	askAgain  = 250 * time.Millisecond
	chunkSize = 1 << 20
)

// describe returns the change that a step makes. It has no verb for one that only checks or waits.
func (c *Cluster) describe(s step, of *Host) host.Change {
	version := "Kubernetes " + c.Version.String()
	return map[step]host.Change{
		install:           {Verb: host.Install, Target: "slipway"},
		prepare:           {Verb: host.Prepare, Target: "the machine for " + version},
		importImages:      {Verb: host.Import, Target: "the images of " + version},
		initialize:        {Verb: host.Create, Target: "the cluster, with " + version},
		installPodNetwork: {Verb: host.Install, Target: c.File.PodNetwork},
		restore:           {Verb: host.Create, Target: "the cluster, from its backup"},
		scheduleBackups:   {Verb: host.Set, Target: "the schedule of backups"},
		join:              {Verb: host.Join, Target: "the cluster as a " + lo.Ternary(of.Role == api.Worker, "worker", "control-plane node")},
		upgradeFirst:      {Verb: host.Upgrade, Target: "the node and the cluster's config to " + version, Diff: warningsOf(of.upgrade.printed)},
		upgradeNode:       {Verb: host.Upgrade, Target: "the node to " + version, Diff: warningsOf(of.upgrade.printed)},
		reconfigure:       {Verb: host.Reconfigure, Target: "the node", Diff: lo.Ternary(len(of.reconfigure.changes) > 0, of.reconfigure.printed, "")},
		mark:              {Verb: host.Set, Target: "the labels and taints"},
		drainNode:         {Verb: host.Drain, Target: "the node"},
		restartKubelet:    {Verb: host.Restart, Target: "the kubelet, as " + of.kubelet},
		uncordon:          {Verb: host.Uncordon, Target: "the node"},
		reset:             {Verb: host.Reset, Target: "the machine, which loses its pods, keys and settings"},
		removeMember:      {Verb: host.Remove, Target: "its etcd member"},
		deleteNode:        {Verb: host.Delete, Target: "its Node"},
		checkQuorum:       {Target: "checking etcd's quorum"},
		awaitReady:        {Target: "waiting until it is Ready"},
	}[s]
}

// perform does a step. say shows how far it has come.
func (r *run) perform(ctx context.Context, s step, on *Host, say func(string)) error {
	switch s {
	case install:
		return remote.Install.Do(ctx, on.session, remote.Nothing{})
	case prepare, importImages:
		return r.prepare(ctx, on, s == importImages, say)
	case initialize:
		return command(ctx, on, r.initCommand(on))
	case restore:
		return r.restore(ctx, on, say)
	case scheduleBackups:
		return command(ctx, on, r.scheduleCommand())
	case installPodNetwork:
		return command(ctx, on, remote.Command{Args: []string{"init", "phase", "addon", "pod-network", "--pod-network=" + r.File.PodNetwork, "--apiserver-advertise-address=" + on.Facts.Address}})
	case join:
		invitation, err := r.invite(ctx)
		if err != nil {
			return err
		}
		return command(ctx, on, r.joinCommand(on, invitation))
	case awaitReady:
		return r.awaitNode(ctx, on, "", true, say)
	case upgradeFirst, upgradeNode:
		return command(ctx, on, r.upgradeCommand(on, s == upgradeFirst))
	case reconfigure:
		return command(ctx, on, r.reconfigureCommand(on))
	case mark:
		return viaAPI(ctx, r, remote.Mark, remote.NodeMarks{Node: on.nodeName(), Marks: r.File.marks(on)})
	case drainNode:
		return r.drain(ctx, on, say)
	case restartKubelet:
		if err := remote.RestartKubelet.Do(ctx, on.session, remote.Nothing{}); err != nil {
			return err
		}
		return r.awaitNode(ctx, on, on.kubelet, on.Node.Ready, say)
	case uncordon:
		return viaAPI(ctx, r, remote.Uncordon, on.nodeName())
	case checkQuorum, removeMember:
		return r.removeMember(ctx, on, s == checkQuorum)
	case reset:
		return command(ctx, on, remote.Command{Args: []string{"reset", "--force", "--cleanup-network"}, Config: marshal(api.Config{Reset: r.File.Config.Reset})})
	default:
		return viaAPI(ctx, r, remote.DeleteNode, on.nodeName())
	}
}

func command(ctx context.Context, on *Host, command remote.Command) error {
	_, _, err := remote.Ask[output.Result](ctx, on.session, command)
	return err
}

func viaAPI[In any](ctx context.Context, r *run, call remote.Call[In, remote.Nothing], in In) error {
	return r.viaLead(func(lead *remote.Session) error { return call.Do(ctx, lead, in) })
}

func (r *run) prepare(ctx context.Context, on *Host, imagesOnly bool, say func(string)) error {
	name := remote.BundlePrefix + on.software.ID
	if err := sendBundle(ctx, on, name, say); err != nil {
		return err
	}
	line := r.prepareCommand(on, remote.CacheDir+"/"+name)
	if imagesOnly {
		line.Args = append(line.Args, "--images-only")
	}
	if err := command(ctx, on, line); err != nil || imagesOnly || !on.isMember() || on.Node == nil || on.Facts.OthersKubelet {
		return err
	}
	return r.awaitNode(ctx, on, on.software.KubernetesVersion, on.Node.Ready, say)
}

func sendBundle(ctx context.Context, to *Host, name string, say func(string)) error {
	file, err := os.Open(to.software.path)
	if err != nil {
		return err
	}
	defer file.Close()
	return send(ctx, to, name, file, func(bytes int64) error {
		_, err := file.Seek(bytes, io.SeekStart)
		return err
	}, say)
}

// send copies as much of a file as the host's cache lacks. skip passes over what it has.
func send(ctx context.Context, to *Host, name string, content io.Reader, skip func(bytes int64) error, say func(string)) error {
	has, err := remote.Receive.On(ctx, to.session, remote.Chunk{Name: name})
	if err == nil {
		err = skip(has)
	}
	for chunk := make([]byte, chunkSize); err == nil; {
		size, readErr := io.ReadFull(content, chunk)
		if size == 0 {
			return report.Except(readErr, io.EOF)
		}
		if has, err = remote.Receive.On(ctx, to.session, remote.Chunk{Name: name, Data: chunk[:size]}); err == nil {
			say(fmt.Sprintf("copied %d MiB", has>>20))
			err = report.Except(readErr, io.ErrUnexpectedEOF)
		}
	}
	return err
}

// poll is wait.For for a question to the API, which the lead has repeated already if it fails. The step reports the wait, through say.
func (r *run) poll(ctx context.Context, what string, timeout time.Duration, say func(string), ask func(*remote.Session) (pending string, err error)) error {
	return wait.For(ctx, report.Discard(), what, timeout, func(context.Context) error {
		var pending string
		err := r.viaLead(func(lead *remote.Session) (err error) {
			pending, err = ask(lead)
			return err
		})
		if err != nil || pending == "" {
			return wait.Fatal(err)
		}
		say(pending)
		time.Sleep(askAgain)
		return errors.New(pending)
	})
}

// awaitNode waits for a kubelet's version, unless that is "". A node that was not Ready before need not be so after.
func (r *run) awaitNode(ctx context.Context, of *Host, kubelet string, ready bool, say func(string)) error {
	err := r.poll(ctx, "Node "+of.nodeName(), readyTimeout, say, func(lead *remote.Session) (string, error) {
		node, err := remote.GetNode.On(ctx, lead, of.nodeName())
		if kubelet != "" && node.Kubelet != kubelet {
			return "it reports kubelet " + node.Kubelet, err
		}
		return lo.Ternary(ready, whyNoPods(node), ""), err
	})
	if errors.Is(err, wait.ErrTimeout) {
		return report.Timeout.WithFix(err, "run `slipway doctor` on the host")
	}
	return err
}

// whyNoPods is "" once the Node is Ready and has lost the taints of one that is not. The controller manager takes up to five seconds to remove those.
func whyNoPods(node remote.Node) string {
	if !node.Ready {
		return "it is not Ready: " + node.NotReady
	}
	for _, taint := range node.Taints {
		if taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable {
			return "it is Ready, but the controller manager has not removed the taint " + taint.ToString()
		}
	}
	return ""
}

func (r *run) drain(ctx context.Context, on *Host, say func(string)) error {
	if err := viaAPI(ctx, r, remote.Cordon, on.Node.Name); err != nil {
		return err
	}
	request := drain.Request{Node: on.Node.Name, DeleteUnmanaged: r.File.Drain.DeleteUnmanaged, Dead: !on.Node.Ready && !on.stays()}
	err := r.poll(ctx, "the node's pods to go", r.File.Drain.Timeout.Duration, say, func(lead *remote.Session) (string, error) {
		remaining, err := remote.Evict.On(ctx, lead, request)
		return report.List(remaining), err
	})
	if errors.Is(err, wait.ErrTimeout) {
		return report.Timeout.WithFix(err, "give those pods room or more replicas elsewhere, or loosen their disruption budget; for pods that are only slow, raise drain.timeout")
	}
	return err
}

// removeMember asks etcd anew, since a reset takes its own member out. With onlyCheck it refuses or passes, and changes nothing.
func (r *run) removeMember(ctx context.Context, of *Host, onlyCheck bool) error {
	planned, _ := r.member(of)
	lead := r.currentLead()
	list, err := listMembers(ctx, lead)
	if len(list.Members) == 0 {
		return blame(lead, err)
	}
	if !slices.ContainsFunc(list.Members, func(member output.EtcdMember) bool { return member.ID == planned.ID }) {
		return nil
	}
	return command(ctx, lead, remote.Command{Args: []string{"etcd", "member", "remove", planned.ID, "--yes"}, DryRun: onlyCheck})
}
