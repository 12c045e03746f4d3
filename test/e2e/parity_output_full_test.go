//go:build e2e && full

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

func TestParityOfOutput(t *testing.T) {
	l := labtest.New(t)
	for _, versions := range [][2]string{{"1.33.4", "1.34.3"}, {"1.34.3", "1.35.4"}, {"1.35.4", "1.36.3"}, {"1.36.3", "1.37.2"}} {
		host := l.Node(1, lab.WithVersion(versions[0], versions[1]))
		t.Run(versions[1], func(t *testing.T) { compareOutput(t, host.For(t), versions[1]) })
		host.Destroy()
	}
}

// compareOutput compares with the kubeadm of target, on a cluster of the minor before.
func compareOutput(t *testing.T, host *labtest.Host, target string) {
	host.Init("slipway", "--token", "aaaaaa.0123456789abcdef", "--token-ttl", "48h30m")
	host.Must("slipway", "token", "create", "bbbbbb.0123456789abcdef", "--ttl", "0", "--usages", "signing,authentication", "--description", "for ever")
	host.SetVersion(target, "kubeadm")
	host.Must("kubeadm", "token", "create", "cccccc.0123456789abcdef", "--ttl", "90m", "--groups", "system:bootstrappers:a,system:bootstrappers:b")
	// Scripts call slipway through a link, as here. A cordon spares kubeadm's plan its trial Job.
	host.Shell("mkdir /root/link; ln -s /usr/local/bin/slipway /root/link/kubeadm; kubectl cordon node1")

	labtest.Eventually(t, 3*time.Minute, "the four mirror pods, from which kubeadm reads versions", func() error {
		return host.Run("kubectl", "--namespace=kube-system", "get", "pods",
			"etcd-node1", "kube-apiserver-node1", "kube-controller-manager-node1", "kube-scheduler-node1").Err()
	})

	plan := "upgrade plan v" + target + " --ignore-preflight-errors all"
	for _, command := range []string{
		"token list", "token list -o json", "token list -o yaml", "token list -o jsonpath={.token}{.groups[0]}", "token list -o go-template={{.token}}",
		"certs check-expiration", "certs check-expiration -o json", "certs check-expiration -o yaml",
		"certs check-expiration -o jsonpath={.certificates[?(@.residualTime<40000000.0)].name}",
		"certs check-expiration -o jsonpath={.certificates[?(@.residualTime<1000.0)]}",
		plan, plan + " -o json", plan + " -o yaml", plan + " -o jsonpath={.availableUpgrades[0].components[?(@.name=='etcd')].newVersion}",
		"version", "version -o short", "version -o json", "version -o yaml",
	} {
		kubeadm := host.Run(append([]string{"kubeadm"}, strings.Fields(command)...)...)
		slipway := host.Run(append([]string{"/root/link/kubeadm"}, strings.Fields(command)...)...)
		if kubeadm.Code != 0 || slipway.Code != 0 {
			t.Errorf("%s\n%s", kubeadm, slipway)
			continue
		}
		expectParity(t, command+" of "+target, meaningOfOutput(command, kubeadm.Stdout), meaningOfOutput(command, slipway.Stdout))
	}
}

var (
	// ticking matches what changes between two runs: the seconds left, and a token's hours.
	ticking   = regexp.MustCompile(`(residualTime"?: )\d+|(abcdef +)\d+[mhd] `)
	columnGap = regexp.MustCompile(` {2,}`)
)

// meaningOfOutput keeps, of text for people, only the tables.
func meaningOfOutput(command, text string) meaning {
	text = ticking.ReplaceAllString(text, "${1}${2}0 ")
	printed := meaning{}
	switch {
	case strings.HasSuffix(command, "-o json"):
		decoder := json.NewDecoder(strings.NewReader(text))
		for i := 0; decoder.More(); i++ {
			var object json.RawMessage
			if err := decoder.Decode(&object); err != nil {
				return meaning{"text": text}
			}
			printed.addJSON(fmt.Sprint(i), object)
		}
	case strings.HasSuffix(command, "-o yaml"):
		for i, document := range documentSeparator.Split(text, -1) {
			printed.addYAML(fmt.Sprint(i), document)
		}
	case strings.Contains(command, " -o ") || command == "version":
		printed["text"] = text
	default:
		for line := range strings.Lines(text) {
			if cells := columnGap.Split(strings.TrimSpace(line), -1); len(cells) > 2 {
				printed["row "+cells[0]] += strings.Join(cells[1:], "|") + ";"
			}
		}
	}
	return printed.byComponent()
}

var componentPath = regexp.MustCompile(`^.*\.components\[\d+\]`)

// byComponent puts the steps of a plan under their names instead of their places.
func (m meaning) byComponent() meaning {
	named := meaning{}
	for path, value := range m {
		named[componentPath.ReplaceAllStringFunc(path, func(step string) string { return "component " + m[step+".name"] })] = value
	}
	return named
}
