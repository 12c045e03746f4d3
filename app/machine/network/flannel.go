package network

import (
	"context"
	"errors"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/samber/lo"

	"slipway/app/base/host"
)

var flannelChain = regexp.MustCompile(`^FLANNEL-(POSTRTG|FWD)$`)

// OtherCNIConfigs lists the files that a runtime would read as a pod network, apart from FlannelConfig.
func OtherCNIConfigs(h *host.Host) ([]string, error) {
	paths, err := h.Visible(CNIConfigDir)
	return lo.Filter(paths, func(path string, _ int) bool {
		return path != FlannelConfig && slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(path))
	}), err
}

// RemoveFlannel clears a node that has no pods of slipway's flannel, whose range would be wrong in the next cluster.
func RemoveFlannel(ctx context.Context, h *host.Host) error {
	if !h.Exists(FlannelConfig) {
		return nil
	}
	err := removeChains(ctx, h, "flannel", flannelChain)
	for _, link := range []string{"cni0", "flannel.1", "flannel-v6.1"} {
		if h.Exists("/sys/class/net/" + link) {
			err = errors.Join(err, h.Run(ctx, host.Change{Verb: host.Remove, Target: "the interface " + link}, "", "ip", "link", "delete", link))
		}
	}
	// What is left does no harm, since flannel and the bridge plugin correct what they find.
	if err != nil {
		h.Log.Warnf("%v", err)
	}
	return h.RemoveFile(ctx, FlannelConfig)
}
