package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/check/diagnose"
	"slipway/app/check/preflight"
	"slipway/app/client/cri"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/software"
	"slipway/app/node/resolve"
	"slipway/app/saved/checkpoint"
	"slipway/app/saved/leftover"
)

const (
	mebibyte = 1 << 20
	// fullBelow is less than etcd needs for its next log segment.
	fullBelow = 64 * mebibyte
	// lowPercent is where a kubelet begins to evict pods by default.
	lowPercent = 10
)

func (e *exam) checkDisk(context.Context) []output.Finding {
	dirs := []string{cmp.Or(e.kubelet.Args.Get("root-dir"), kubelet.Dir), "/var/log/pods"}
	if pod := e.pods[release.Etcd]; pod != nil && manifest.EtcdDataDir(pod) != "" {
		dirs = append(dirs, manifest.EtcdDataDir(pod))
	}
	var findings []output.Finding
	least := ^uint64(0)
	for _, dir := range dirs {
		space, err := e.Space(dir)
		if err != nil {
			findings = append(findings, found(Unknown, "%v", err))
			continue
		}
		least = min(least, space.Free)
		low := found(Warning, "the disk of %s has %d of %d MiB free", dir, space.Free/mebibyte, space.Total/mebibyte).
			WithFix("free some space there, or grow the disk")
		if space.Free < fullBelow {
			low.Status = Problem
		}
		if space.Free < max(fullBelow, space.Total/100*lowPercent) {
			findings = append(findings, low)
		}
	}
	return orOK(findings, "at least %d MiB are free for %s", least/mebibyte, strings.Join(dirs, ", "))
}

// checkSaved warns once the copies that nothing needs take 256 MiB, or a tenth of the room that is left.
func (e *exam) checkSaved(context.Context) []output.Finding {
	const much = 256 * mebibyte
	items, err := leftover.Find(e.Host)
	_, spare := items.Split()
	summary := fmt.Sprintf("the copies that earlier changes have saved take %d MiB, of which `slipway prune` would free %d MiB", items.Bytes()/mebibyte, spare.Bytes()/mebibyte)
	switch space, _ := e.Space(checkpoint.Root); {
	case err != nil:
		return []output.Finding{found(Unknown, "%v", err)}
	case len(items) == 0:
		return nil
	case len(spare) == 0:
		return orOK(nil, "%s", summary)
	case uint64(spare.Bytes()) < min(much, space.Free/10):
		return orOK(nil, "%s; `slipway prune` removes it", summary)
	}
	return []output.Finding{found(Warning, "%s", summary).WithFix("run `slipway prune`")}
}

// checkAddress finds addresses in the node's files that the machine no longer has.
func (e *exam) checkAddress(context.Context) []output.Finding {
	var findings []output.Finding
	var named int
	examine := func(user, text string, status output.Status) {
		address, err := netip.ParseAddr(text)
		if err != nil || address.IsUnspecified() || address.IsLoopback() {
			return
		}
		if named++; !preflight.HasAddress(address) {
			findings = append(findings, found(status, "%s %s, which this machine does not have", user, address).WithFix("%s", addressAdvice(address)))
		}
	}
	for _, listener := range api.Hosts(e.flag(release.Etcd, "listen-peer-urls")) {
		examine("etcd listens on", listener, Problem)
	}
	// With an external etcd, the advertised address can be one that NAT brings here.
	examine("the API server advertises", e.flag(release.APIServer, "advertise-address"), Warning)
	for address := range strings.SplitSeq(e.kubelet.Args.Get("node-ip"), ",") {
		examine("the kubelet's --node-ip is", address, Problem)
	}
	if named == 0 {
		return nil
	}
	return orOK(findings, "the machine has the addresses that its files name")
}

// addressAdvice names the address that has taken a lost one's place, which is that of the default route.
func addressAdvice(lost netip.Addr) string {
	const restore = "give the machine that address again, and make it static"
	present := api.APIEndpoint{AdvertiseAddress: lo.Ternary(lost.Is4(), "0.0.0.0", "::")}
	if resolve.Address(&present) != nil {
		return restore + "; or run `slipway move address IP` with its new one"
	}
	return fmt.Sprintf("%s; or, since it now has %s, run `slipway move address %[2]s`", restore, present.AdvertiseAddress)
}

func (e *exam) checkRuntime(context.Context) []output.Finding {
	if findings := e.diagnosed(diagnose.Runtime); findings != nil {
		return findings
	}
	info, err := e.runtime()
	if err != nil {
		return []output.Finding{found(Problem, "%v", err).WithFix("%s", cri.StartAdvice(e.socket, err))}
	}
	return orOK(nil, "%s %s answers at %s", info.Name, info.Version, e.socket)
}

func (e *exam) checkCgroupDriver(context.Context) []output.Finding {
	info, err := e.runtime()
	switch {
	case info.TellsKubelet:
		return orOK(nil, "the kubelet takes its driver, %s, from the runtime", info.CgroupDriver)
	case err != nil || info.CgroupDriver == "":
		return []output.Finding{found(Unknown, "the runtime does not say which driver it uses")}
	case e.kubelet.Err != nil:
		return []output.Finding{found(Unknown, "the kubelet's config cannot be read")}
	}
	if problem, fix := preflight.CgroupDriverMismatch(info, e.kubelet.CgroupDriver()); problem != "" {
		if e.kubelet.Args.Has("cgroup-driver") {
			return []output.Finding{found(Problem, "%s", problem).
				WithFix("remove --cgroup-driver, which overrides the kubelet's config, from /etc/default/kubelet, %s or the unit; then restart the kubelet", kubelet.FlagsFile)}
		}
		return []output.Finding{found(Problem, "%s", problem).WithFix("%s; the kubelet reads %s when it restarts", fix, e.kubelet.Args.Get("config"))}
	}
	return orOK(nil, "the kubelet and the runtime both use %s", info.CgroupDriver)
}

func (e *exam) checkSwap(context.Context) []output.Finding {
	switch devices := software.ActiveSwap(e.Host); {
	case devices == nil:
		return orOK(nil, "swap is off")
	case e.kubelet.RefusesSwap():
		return []output.Finding{found(Problem, "swap is on (%s), and the kubelet will not start with it", strings.Join(devices, ", ")).WithFix("%s", kubelet.SwapAdvice)}
	}
	return orOK(nil, "swap is on, and the kubelet allows it")
}
