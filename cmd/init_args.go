package cmd

import (
	"fmt"
	"strings"

	"slipway/api"
)

// extraArgsFlags takes the flags, deprecated in kubeadm, that give the control plane further arguments.
func (s *settings) extraArgsFlags() {
	for name, component := range map[string]struct {
		path string
		of   func(*api.ClusterConfiguration) *api.Component
	}{
		"apiserver-extra-args":          {"apiServer", func(c *api.ClusterConfiguration) *api.Component { return &c.APIServer.Component }},
		"controller-manager-extra-args": {"controllerManager", func(c *api.ClusterConfiguration) *api.Component { return &c.ControllerManager }},
		"scheduler-extra-args":          {"scheduler", func(c *api.ClusterConfiguration) *api.Component { return &c.Scheduler }},
	} {
		lists := s.flags.StringArray(name, nil, "")
		_ = s.flags.MarkHidden(name)
		s.bind(name, inCluster(component.path+".extraArgs"), func(c *api.Config) error {
			args, err := parseExtraArgs(strings.Join(*lists, ","))
			target := component.of(c.Cluster)
			target.ExtraArgs = target.ExtraArgs.Override(args)
			return err
		})
	}
}

// parseExtraArgs reads NAME=VALUE,OTHER=VALUE. A piece with no name continues the value before it.
func parseExtraArgs(text string) (args api.Args, err error) {
	for piece := range strings.SplitSeq(text, ",") {
		switch name, value, isPair := strings.Cut(piece, "="); {
		case piece == "":
		case isPair:
			args = append(args, api.Arg{Name: strings.TrimSpace(name), Value: strings.TrimSpace(value)})
		case args == nil:
			return nil, fmt.Errorf("%q is not NAME=VALUE", piece)
		default:
			args[len(args)-1].Value += "," + piece
		}
	}
	return args, nil
}
