package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/test/lab"
)

const (
	oldVersion, newVersion = "1.36.3", "1.37.2"
	pollInterval           = 50 * time.Millisecond
	pollTimeout            = 5 * time.Minute
)

// reloadProgram brings either tool into the page cache in the same way, by running it. Neither is then timed while
// it is read from disk. A file that was just written lies there in huge pages, which count as resident when one byte is used.
const reloadProgram = `path=$(command -v "$0"); sync "$path"; dd if="$path" iflag=nocache count=0 status=none; "$0" version`

// trial is one tool's run of one group.
type trial struct {
	lab         *lab.Lab
	tool, title string
	figures     figures
	hosts       []*lab.Host
}

func (t *trial) perform(ctx context.Context, run func(context.Context, *trial) error) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	err := run(ctx, t)
	for _, host := range t.hosts {
		err = errors.Join(err, host.Destroy())
	}
	return err
}

func (t *trial) record(r row, value float64) { t.recordFor(t.tool, r, value) }

func (t *trial) recordFor(column string, r row, value float64) {
	t.figures.add(r, column, value)
	fmt.Fprintf(os.Stderr, "%s: %.3f %s: %s%s\n", t.title, value, r.unit, r.name, map[bool]string{false: " (the peer's)"}[column == t.tool])
}

// boot returns fresh hosts, with both tools and the pod network.
func (t *trial) boot(ctx context.Context, count int, version string, options ...lab.Option) ([]*lab.Host, error) {
	hosts, err := t.bootWithoutNetwork(ctx, count, version, options...)
	return hosts, errors.Join(err, installPodNetwork(hosts))
}

// oldCluster returns the one node of a cluster that can be upgraded.
func (t *trial) oldCluster(ctx context.Context) (*lab.Host, error) {
	hosts, err := t.boot(ctx, 1, oldVersion)
	if err != nil {
		return nil, err
	}
	_, _, err = t.run(ctx, hosts[0], initArgs(oldVersion)...)
	return hosts[0], err
}

func installPodNetwork(hosts []*lab.Host) (err error) {
	for _, host := range hosts {
		err = errors.Join(err, host.InstallPodNetwork())
	}
	return err
}

// bootWithoutNetwork leaves out the pod network.
func (t *trial) bootWithoutNetwork(ctx context.Context, count int, version string, options ...lab.Option) ([]*lab.Host, error) {
	for number := 1; number <= count; number++ {
		host, err := t.bootOne(ctx, number, version, options...)
		if err != nil {
			return nil, err
		}
		if err := t.installProduct(ctx, host); err != nil {
			return nil, err
		}
	}
	// Pending writes would stall etcd's fsync.
	syscall.Sync()
	return t.hosts, nil
}

func (t *trial) bootOne(ctx context.Context, number int, version string, options ...lab.Option) (*lab.Host, error) {
	host, err := t.lab.Boot(ctx, number, append(options, lab.WithVersion(version, newVersion))...)
	if err != nil {
		return nil, err
	}
	t.hosts = append(t.hosts, host)
	return host, host.AllowCgroupV1(ctx)
}

func (t *trial) installProduct(ctx context.Context, host *lab.Host) error {
	if err := host.InstallProduct(); err != nil {
		return err
	}
	_, err := host.Output(ctx, "bash", "-ec", reloadProgram, t.tool)
	return err
}

// run runs the tool, and returns its output and how many seconds it took.
func (t *trial) run(ctx context.Context, host *lab.Host, args ...string) (printed string, seconds float64, err error) {
	if !slices.Contains(args, "phase") {
		args = slices.Concat(args, host.PreflightFlags(t.tool))
	}
	args = append([]string{t.tool}, args...)
	if *verbose && t.tool == slipway {
		args = append(args, "-v=1")
	}
	return runOn(ctx, host, args...)
}

// timeline puts the seconds since a command's start before each line that it prints.
type timeline struct {
	started time.Time
	mutex   sync.Mutex
	text    strings.Builder
}

func (l *timeline) Write(data []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for line := range strings.Lines(string(data)) {
		fmt.Fprintf(&l.text, "%7.2f %s\n", time.Since(l.started).Seconds(), strings.TrimSuffix(line, "\n"))
	}
	return len(data), nil
}

func runOn(ctx context.Context, host *lab.Host, args ...string) (printed string, seconds float64, err error) {
	var stdout strings.Builder
	lines := &timeline{started: time.Now()}
	process, err := host.Start(ctx, &lab.Command{Args: args, Stdout: io.MultiWriter(&stdout, lines), Stderr: lines})
	if err != nil {
		return "", 0, err
	}
	exit, err := process.Wait()
	transcript := fmt.Sprintf("%s# %s\n%s", host.Name(), strings.Join(args, " "), &lines.text)
	if err != nil || exit.Code != 0 {
		return "", 0, errors.Join(err, fmt.Errorf("exit code %d: %s", exit.Code, transcript))
	}
	if *verbose {
		fmt.Fprint(os.Stderr, transcript)
	}
	return stdout.String(), exit.Duration.Seconds(), nil
}

// timed runs the tool and records how long it took.
func (t *trial) timed(ctx context.Context, r row, host *lab.Host, args ...string) error {
	_, seconds, err := t.run(ctx, host, args...)
	if err == nil {
		t.record(r, seconds)
	}
	return err
}

func initArgs(version string, flags ...string) []string {
	return append([]string{"init", "--kubernetes-version", "v" + version, "--pod-network-cidr", lab.PodSubnet}, flags...)
}

// adminConfig reaches the host's API from this process, with no rate limit.
func (t *trial) adminConfig(host *lab.Host) (*rest.Config, error) {
	kubeconfig, err := host.ReadFile(lab.AdminKubeconfig)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return t.lab.Dial(ctx, network, host.APIEndpoint())
	}
	config.Proxy, config.QPS = http.ProxyURL(nil), -1
	return config, nil
}

// prober returns a GET of the path as the host's admin, which has a second to succeed and is not retried.
func (t *trial) prober(host *lab.Host, path string) (func(context.Context) error, error) {
	config, err := t.adminConfig(host)
	if err != nil {
		return nil, err
	}
	config.Timeout = time.Second
	client, err := rest.HTTPClientFor(config)
	return func(ctx context.Context) error {
		body, err := get(ctx, client, config.Host+path)
		if err != nil {
			return err
		}
		return body.Close()
	}, err
}

// get returns the body of a 200.
func get(ctx context.Context, client *http.Client, url string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%s: %s", url, response.Status), response.Body.Close())
	}
	return response.Body, nil
}

func poll(ctx context.Context, what string, condition func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	for {
		err := condition(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waited in vain for %s: %w", what, err)
		case <-time.After(pollInterval):
		}
	}
}

func awaitDNS(ctx context.Context, host *lab.Host) error {
	return poll(ctx, "an answer from the DNS Service", func(ctx context.Context) error {
		answer, err := host.Output(ctx, "dig", "+short", "+time=1", "+tries=1", "@10.96.0.10", "kubernetes.default.svc.cluster.local")
		if err == nil && strings.TrimSpace(answer) != "10.96.0.1" {
			err = fmt.Errorf("it answers %q", answer)
		}
		return err
	})
}

// awaitNodes waits until the Nodes are Ready, and run kube-proxy.
func awaitNodes(ctx context.Context, controlPlane *lab.Host, nodes ...*lab.Host) error {
	ready := []string{"wait", "--for=condition=Ready"}
	for _, node := range nodes {
		// kubeadm's join can return before its Node exists.
		if err := kubectlWait(ctx, controlPlane, "wait", "--for=create", "node/"+node.Name()); err != nil {
			return err
		}
		ready = append(ready, "node/"+node.Name())
	}
	if err := kubectlWait(ctx, controlPlane, ready...); err != nil {
		return err
	}
	return kubectlWait(ctx, controlPlane, "rollout", "status", "daemonset/kube-proxy")
}

func kubectlWait(ctx context.Context, controlPlane *lab.Host, args ...string) error {
	_, err := controlPlane.Output(ctx, slices.Concat([]string{"kubectl"}, args, []string{"--namespace=kube-system", "--timeout=5m"})...)
	syscall.Sync()
	return err
}
