package resolve

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"time"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/web"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
)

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
	text, err := web.Get(ctx, http.DefaultClient, site+"/"+label+".txt", "", labelTimeout, maxLabelSize)
	if err != nil {
		return release.Release{}, report.WithFix(fmt.Errorf("cannot look up the version behind %s: %w", label, err),
			"name a full version, such as %s", release.Newest())
	}
	return release.Parse(string(text))
}
