// Package resolve fills in what a config leaves to the machine: its name, address, runtime and version.
package resolve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/samber/lo"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"slipway/api"
	"slipway/api/release"
	"slipway/api/validate"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/web"
	"slipway/app/client/cri"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
)

// Registration fills in the node's name and CRI socket.
func Registration(h *host.Host, registration *api.NodeRegistration) error {
	hostname, err := kubelet.Hostname()
	if err != nil {
		return err
	}
	registration.Name = cmp.Or(registration.Name, registration.KubeletExtraArgs.Get(kubelet.NameFlag), hostname)
	registration.CRISocket, err = Socket(h, cmp.Or(registration.CRISocket, registration.KubeletExtraArgs.Get(kubelet.SocketFlag)))
	return err
}

// Socket returns the CRI socket that was given, or else the kubelet's, or else that of the one running runtime.
func Socket(h *host.Host, given string) (string, error) {
	if socket := cmp.Or(given, kubelet.Socket(h)); socket != "" {
		return socket, nil
	}
	return cri.Detect(h)
}

// Address fills in the address of the default route, if the endpoint has none or a wildcard.
// A wildcard chooses the family.
func Address(endpoint *api.APIEndpoint) error {
	given := net.ParseIP(endpoint.AdvertiseAddress)
	if endpoint.AdvertiseAddress != "" && !given.IsUnspecified() {
		return nil
	}
	found, err := utilnet.ResolveBindAddress(given)
	if err != nil {
		endpoint.AdvertiseAddress = ""
		return report.WithFix(fmt.Errorf("cannot tell this machine's address from its default route: %w", err),
			"name it with --apiserver-advertise-address or localAPIEndpoint.advertiseAddress")
	}
	endpoint.AdvertiseAddress = found.String()
	return nil
}

// Validate checks a config against this machine. It prints the warnings and returns the errors.
func Validate(h *host.Host, cfg *api.Config) error {
	return Report(h.Log, validate.Config(cfg, Machine(h)), api.Error)
}

// Machine lets the validator see this machine.
func Machine(h *host.Host) validate.Machine {
	return validate.Machine{ReadFile: h.ReadFile, Exists: h.Exists, Getenv: os.Getenv}
}

// Report returns the problems that are at least as grave as limit, and prints the rest as warnings.
func Report(log *report.Log, problems api.Problems, limit api.Severity) error {
	fatal, warnings := problems.Split(limit)
	for _, warning := range warnings {
		log.Named("config").Warnf("%s", warning)
	}
	if fatal == nil {
		return nil
	}
	return fatal
}

// FirstNode completes and validates a config that has an InitConfiguration and a ClusterConfiguration.
// Without needsAddress, a machine that has no default route gets an empty address instead of an error.
func FirstNode(ctx context.Context, h *host.Host, cfg *api.Config, needsAddress bool) (*api.Node, error) {
	if err := Registration(h, &cfg.Init.NodeRegistration); err != nil {
		return nil, err
	}
	addressErr := Address(&cfg.Init.LocalAPIEndpoint)
	version, versionErr := Version(ctx, h, cfg.Cluster.KubernetesVersion)
	if versionErr == nil {
		cfg.Cluster.KubernetesVersion = version.String()
	}

	// The validator comes first, since it lists everything and knows each value's line.
	if err := cmp.Or(Validate(h, cfg), versionErr, lo.Ternary(needsAddress, addressErr, nil)); err != nil {
		return nil, err
	}
	return cfg.Node(version), nil
}

// ReleaseSite publishes the version behind each label.
const ReleaseSite = "https://dl.k8s.io/release"

const (
	labelTimeout = 10 * time.Second
	maxLabelSize = 256
)

// Version returns the release that text names. Only a label uses the network.
// With no text it is the version of this node's API server, or else Installed.
func Version(ctx context.Context, h *host.Host, text string) (release.Release, error) {
	switch {
	case release.IsLabel(text):
		return labelled(ctx, h, ReleaseSite, text)
	case text != "":
		return release.Parse(text)
	}
	if running, err := manifest.Release(h); err == nil {
		return running, nil
	}
	return Installed(ctx, h)
}

// Installed returns the version of the installed kubelet, or the newest known one if there is no kubelet.
func Installed(ctx context.Context, h *host.Host) (release.Release, error) {
	installed, err := kubelet.Version(ctx, h)
	if errors.Is(err, exec.ErrNotFound) {
		return release.Newest(), nil
	}
	if err != nil {
		return installed, report.WithFix(err, "fix the kubelet's installation, or name a version with --kubernetes-version")
	}
	return installed, nil
}

// labelled never picks a minor that the kubelet was not installed for, unless the label names it.
func labelled(ctx context.Context, h *host.Host, site, label string) (release.Release, error) {
	installed, installedErr := Installed(ctx, h)
	if installedErr != nil {
		return Label(ctx, site, label)
	}
	minor := fmt.Sprintf("-1.%d", installed.Version.Minor())
	anyMinor := !strings.Contains(label, ".")
	found, err := Label(ctx, site, label)
	if err == nil && anyMinor && found.Version.Minor() > installed.Version.Minor() {
		found, err = Label(ctx, site, "stable"+minor)
	}
	if err != nil && (anyMinor || strings.HasSuffix(label, minor)) {
		h.Log.Warnf("%v; using %s", err, installed)
		return installed, nil
	}
	return found, err
}

// Label asks site for the version behind a label such as stable-1.34.
func Label(ctx context.Context, site, label string) (release.Release, error) {
	return LabelFrom(ctx, http.DefaultClient, site, label)
}

// LabelFrom is Label for a site that needs its own client.
func LabelFrom(ctx context.Context, client *http.Client, site, label string) (release.Release, error) {
	text, err := web.Get(ctx, client, site+"/"+label+".txt", "", labelTimeout, maxLabelSize)
	if err != nil {
		return release.Release{}, report.WithFix(fmt.Errorf("cannot look up the version behind %s: %w", label, err),
			"name a full version, such as %s", release.Newest())
	}
	return release.Parse(string(text))
}
