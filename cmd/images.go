package cmd

import (
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/check/preflight"
)

func (c *cli) imagesList() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the images of a control-plane node",
		Example: "  slipway config images list --kubernetes-version 1.37.2",
	}
	s := newSettings(cmd.Flags(), initKinds...)
	c.out.define(cmd.Flags())
	s.imageFlags()
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		node, err := s.firstNode(cmd.Context(), c.host("images"), false)
		if err != nil {
			return err
		}
		return show(c, output.Images{Header: output.KubeadmKind("Images"), Images: node.Images()}, strings.Join(node.Images(), "\n")+"\n")
	}
	return cmd
}

func (c *cli) imagesPull() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "pull",
		Short:   "Pull those images of a control-plane node that the runtime lacks",
		Example: "  slipway config images pull --config cluster.yaml",
	}
	s := newSettings(cmd.Flags(), initKinds...)
	s.imageFlags()
	s.socketFlag("nodeRegistration.criSocket", func(c *api.Config) *string { return &c.Init.NodeRegistration.CRISocket })
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h := c.host("images")
		node, err := s.firstNode(cmd.Context(), h, false)
		if err != nil {
			return err
		}
		// Never is for init, on a node whose images this command has pulled.
		registration, policy := node.Registration, corev1.PullIfNotPresent
		if registration.ImagePullPolicy == corev1.PullAlways {
			policy = corev1.PullAlways
		}
		if err := preflight.Images(cmd.Context(), h, registration.CRISocket, node.Images(), policy, *registration.ImagePullSerial, nil); err != nil {
			return err
		}
		h.Log.Infof("The runtime has all %d images", len(node.Images()))
		return nil
	}
	return cmd
}
