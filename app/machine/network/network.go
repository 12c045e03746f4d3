// Package network finds and removes what kube-proxy and the pod network leave on a node.
package network

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"slipway/app/base/host"
)

const (
	// CNIConfigDir holds the configs of pod networks, of which a runtime takes the first.
	CNIConfigDir = "/etc/cni/net.d"
	// FlannelConfig is that of slipway's flannel. It sorts after the one of flannel's own manifest.
	FlannelConfig = CNIConfigDir + "/10-slipway-flannel.conflist"
	ipvsLink      = "kube-ipvs0"
)

// proxyChain leaves out the kubelet's chains, and those of network plugins whose names also begin with KUBE-.
var proxyChain = regexp.MustCompile(`^KUBE-(SERVICES|EXTERNAL-SERVICES|NODEPORTS|NODE-PORT|POSTROUTING|FORWARD|MARK-MASQ|LOAD-BALANCER|` +
	`PROXY-(FIREWALL|CANARY)|SOURCE-RANGES-FIREWALL|IPVS-(OUT-)?FILTER|(SVC|SVL|SEP|EXT|FW|XLB)-[A-Z2-7]{16})$`)

var proxySet = regexp.MustCompile(`^KUBE-(6-)?(CLUSTER-IP|EXTERNAL-IP|LOAD-BALANCER|LOOP-BACK|NODE-PORT|HEALTH-CHECK|IPVS-IPS)`)

// Clean removes kube-proxy's rules, in whichever mode it ran, and the CNI config.
func Clean(ctx context.Context, h *host.Host) error {
	failures := []error{removeChains(ctx, h, "kube-proxy", proxyChain)}
	remove := func(what, program string, args ...string) {
		failures = append(failures, h.Run(ctx, host.Change{Verb: host.Remove, Target: what}, "", program, args...))
	}
	for _, family := range []string{"ip", "ip6"} {
		if _, err := h.Output(ctx, "nft", "list", "table", family, "kube-proxy"); err == nil {
			remove("the nftables table "+family+" kube-proxy", "nft", "delete", "table", family, "kube-proxy")
		}
	}
	sets, _ := h.Output(ctx, "ipset", "list", "-name")
	for _, set := range strings.Fields(sets) {
		if proxySet.MatchString(set) {
			remove("the ipset "+set, "ipset", "destroy", set)
		}
	}
	if h.Exists("/sys/class/net/" + ipvsLink) {
		h.Log.Warnf("IPVS virtual servers stay, since they cannot be told from other software's; `ipvsadm --clear` removes them all")
		remove("the interface "+ipvsLink, "ip", "link", "delete", ipvsLink)
	}
	return errors.Join(append(failures, h.Empty(ctx, CNIConfigDir))...)
}

func removeChains(ctx context.Context, h *host.Host, owner string, chain *regexp.Regexp) (err error) {
	for _, program := range []string{"iptables-nft", "ip6tables-nft", "iptables-legacy", "ip6tables-legacy", "iptables", "ip6tables"} {
		// A backend that is absent, or that the kernel lacks, has no rules.
		saved, _ := h.Output(ctx, program+"-save")
		if script := removal(saved, chain); script != "" {
			change := host.Change{Verb: host.Remove, Target: owner + "'s rules in " + program}
			err = errors.Join(err, h.Run(ctx, change, script, program+"-restore", "--noflush", "--wait"))
		}
	}
	return err
}

// removal turns the output of iptables-save into a script that deletes the chains that match and the jumps to them.
func removal(saved string, chain *regexp.Regexp) string {
	var script, table, flushes, jumps, deletions string
	for line := range strings.Lines(saved) {
		words := strings.Fields(line)
		switch {
		case len(words) == 0, words[0] == "-A" && len(words) < 4:
		case strings.HasPrefix(line, "*"):
			table, flushes, jumps, deletions = line, "", "", ""
		case strings.HasPrefix(line, ":") && chain.MatchString(words[0][1:]):
			flushes += words[0] + " - [0:0]\n"
			deletions += "-X " + words[0][1:] + "\n"
		case words[0] == "-A" && !chain.MatchString(words[1]) && jumpsTo(words, chain):
			jumps += "-D" + line[2:]
		case words[0] == "COMMIT" && deletions != "":
			script += table + flushes + jumps + deletions + "COMMIT\n"
		}
	}
	return script
}

func jumpsTo(rule []string, chain *regexp.Regexp) bool {
	option, target := rule[len(rule)-2], rule[len(rule)-1]
	return (option == "-j" || option == "-g") && chain.MatchString(target)
}
