package cmd

import (
	"cmp"
	"encoding/json"
	"fmt"
	"runtime"
	"strconv"

	"github.com/spf13/cobra"
	apiversion "k8s.io/apimachinery/pkg/version"
	"sigs.k8s.io/yaml"

	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/report"
	"slipway/app/node/resolve"
)

// These are set by the linker.
var version, commit, buildDate string

// Version is slipway's own version.
func Version() string { return cmp.Or(version, "v0.0.0-dev") }

func (c *cli) version() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Long: "Print the version.\n\nCalled as kubeadm, it reports the Kubernetes version that init would choose: " +
			"the installed kubelet's, or the newest that it knows.",
		Example: "  slipway version -o short",
	}
	format := cmd.Flags().StringP("output", "o", "", "The format: short, json or yaml")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		info := output.Version{Client: apiversion.Info{
			GitVersion: Version(), GitCommit: commit, BuildDate: buildDate,
			GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
		}, Slipway: Version(), Kubernetes: release.Range()}
		line := fmt.Sprintf("slipway %s for Kubernetes %s (%s, %s)", info.Slipway, info.Kubernetes, info.Client.GoVersion, info.Client.Platform)
		if c.program == "kubeadm" {
			served, err := resolve.Installed(cmd.Context(), c.host("version"))
			if err != nil {
				served = release.Newest()
			}
			info.Client.Major, info.Client.Minor, info.Client.GitVersion = "1", strconv.Itoa(int(served.Version.Minor())), served.String()
			line = fmt.Sprintf("kubeadm version: %#v", &info.Client)
		}
		switch *format {
		case "short":
			line = info.Client.GitVersion
		case "yaml":
			return write(c.Stdout)(yaml.Marshal(info))
		case "json":
			data, err := json.MarshalIndent(info, "", "  ")
			return write(c.Stdout)(append(data, '\n'), err)
		case "":
		default:
			return report.Usage.WithFix(fmt.Errorf("-o: there is no format %q", *format), "choose short, json or yaml")
		}
		return c.println(line)
	}
	return cmd
}
