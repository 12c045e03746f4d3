package cmd

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"slipway/api"
	"slipway/app/machine/kubeconfig"
)

// This file holds the flags that several commands share.

func inCluster(path string) api.Field { return api.Field{Kind: api.ClusterKind, Path: path} }

// own returns a field of the command's main document.
func (s *settings) own(path string) api.Field { return api.Field{Kind: s.kinds[0], Path: path} }

func registrationOf(c *api.Config) *api.NodeRegistration {
	if c.Init != nil {
		return &c.Init.NodeRegistration
	}
	return &c.Join.NodeRegistration
}

// registrationFlags say who the node is.
func (s *settings) registrationFlags() {
	s.text("node-name", "", "The Node's name (default: the host name)", s.own("nodeRegistration.name"),
		func(c *api.Config) *string { return &registrationOf(c).Name })
	s.socketFlag("nodeRegistration.criSocket", func(c *api.Config) *string { return &registrationOf(c).CRISocket })
	s.ignoreFlag("nodeRegistration.ignorePreflightErrors", func(c *api.Config) *[]string { return &registrationOf(c).IgnorePreflightErrors })
	s.kubeletFlag("node-ip", "The address that the kubelet reports, or one of each family")
	s.kubeletFlag("provider-id", "The machine's ID at its cloud provider")
	s.kubeletFlag("cloud-provider", "Set to external if a cloud controller completes the Node")
}

// kubeletFlag defines a flag that is equal to the kubeletExtraArgs entry of the same name.
func (s *settings) kubeletFlag(name, usage string) {
	value := s.flags.String(name, "", usage)
	s.bind(name, s.own("nodeRegistration.kubeletExtraArgs"), func(c *api.Config) error {
		if args := &registrationOf(c).KubeletExtraArgs; *value != "" {
			*args = append(args.Without(name), api.Arg{Name: name, Value: *value})
		}
		return nil
	})
}

func (s *settings) socketFlag(path string, target func(*api.Config) *string) {
	s.text("cri-socket", "", "The container runtime's socket (default: the kubelet's, or the one runtime that runs)", s.own(path), target)
}

// ignoreFlag adds to the config's list, where other flags replace.
func (s *settings) ignoreFlag(path string, target func(*api.Config) *[]string) {
	s.list("ignore-preflight-errors", "Checks whose errors become warnings, such as Swap,NumCPU, or all", s.own(path),
		func(c *api.Config, names []string) { *target(c) = slices.Concat(*target(c), names) })
}

func (s *settings) skipFlag(path string, target func(*api.Config) *[]string) {
	s.list("skip-phases", "Phases to leave out, such as preflight or addon/kube-proxy", s.own(path),
		func(c *api.Config, names []string) { *target(c) = names })
}

func (s *settings) patchesFlag(path string, target func(*api.Config) *api.Patches) {
	s.text("patches", "", "A directory of patches named TARGET[SUFFIX][+strategic|+merge|+json].yaml, which the node then remembers", s.own(path),
		func(c *api.Config) *string { return &target(c).Directory })
	s.toggle("drop-patches", "", false, "Forget the patches that this node remembers", s.own(path+".drop"), func(c *api.Config, on bool) { target(c).Drop = on })
}

const dryRunUsage = "Change nothing, and show what would change"

func (s *settings) dryRunFlag(path string, target func(*api.Config) *bool) {
	s.toggle("dry-run", "", false, dryRunUsage, s.own(path), func(c *api.Config, on bool) { *target(c) = on })
}

func (s *settings) endpointFlags(path string, target func(*api.Config) *api.APIEndpoint) {
	s.text("apiserver-advertise-address", "", "The address of this node's API server (default: that of the default route)",
		s.own(path+".advertiseAddress"), func(c *api.Config) *string { return &target(c).AdvertiseAddress })
	port := s.flags.Int32("apiserver-bind-port", api.DefaultBindPort, "The port of this node's API server")
	s.bind("apiserver-bind-port", s.own(path+".bindPort"), func(c *api.Config) error {
		target(c).BindPort = *port
		return nil
	})
}

func (s *settings) certDirFlag() {
	dir := s.flags.String("cert-dir", api.DefaultCertificatesDir, "The directory of keys and certificates")
	s.bind("cert-dir", inCluster("certificatesDir"), func(c *api.Config) (err error) {
		if *dir != "" {
			// The path also goes into manifests, where a relative one means nothing.
			c.Cluster.CertificatesDir, err = filepath.Abs(strings.TrimSpace(*dir))
		}
		return err
	})
}

// imageFlags decide which images a cluster runs.
func (s *settings) imageFlags() {
	s.text("kubernetes-version", "", "A version, or a label such as stable-1.37 (default: this node's API server's, or else the installed kubelet's)",
		inCluster("kubernetesVersion"), func(c *api.Config) *string { return &c.Cluster.KubernetesVersion })
	s.text("image-repository", api.DefaultImageRepository, "The registry and path of the images", inCluster("imageRepository"),
		func(c *api.Config) *string { return &c.Cluster.ImageRepository })
	gates := s.flags.String("feature-gates", "", "kubeadm's feature gates, as NAME=true,OTHER=false")
	s.bind("feature-gates", inCluster("featureGates"), func(c *api.Config) error {
		for pair := range strings.FieldsFuncSeq(*gates, func(r rune) bool { return r == ',' }) {
			name, value, _ := strings.Cut(pair, "=")
			on, err := strconv.ParseBool(strings.TrimSpace(value))
			if err != nil {
				return errors.New(strconv.Quote(pair) + " is not NAME=true or NAME=false")
			}
			if c.Cluster.FeatureGates == nil {
				c.Cluster.FeatureGates = map[string]bool{}
			}
			c.Cluster.FeatureGates[strings.TrimSpace(name)] = on
		}
		return nil
	})
}

func kubeconfigFlag(flags *pflag.FlagSet, target *string) {
	flags.StringVar(target, "kubeconfig", kubeconfig.AdminPath, "The kubeconfig with which to call the API")
}

func (c *cli) yesFlag(flags *pflag.FlagSet) {
	flags.BoolVarP(&c.yes, "yes", "y", false, "Do not ask before acting")
}

func (c *cli) dryRunFlag(flags *pflag.FlagSet) {
	flags.BoolVar(&c.dryRun, "dry-run", false, dryRunUsage)
}
