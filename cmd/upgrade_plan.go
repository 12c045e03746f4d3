package cmd

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/report"
	"slipway/phases/upgrade"
)

func (c *cli) upgradePlan() *cobra.Command {
	workflow := &upgrade.Upgrade{First: true}
	cmd := &cobra.Command{
		Use:     "plan [VERSION]",
		Short:   "Check the cluster, and list what an upgrade would change",
		Long:    "Check the cluster, and list what an upgrade would change. With a version it needs no network.",
		Example: "  slipway upgrade plan v1.37.2",
	}
	s := upgradeSettings(cmd, &workflow.Kubeconfig)
	c.out.define(cmd.Flags())
	s.upgradeTargetFlags("plan", func(c *api.Config) *api.UpgradeTarget { return &c.Upgrade.Plan.UpgradeTarget })
	s.ignoreFlag("plan.ignorePreflightErrors", func(c *api.Config) *[]string { return &c.Upgrade.Plan.IgnorePreflightErrors })
	s.patchesFlag("apply.patches", func(c *api.Config) *api.Patches { return &c.Upgrade.Apply.Patches })
	s.toggle("etcd-upgrade", "", true, "Include the local etcd", s.own("plan.etcdUpgrade"), func(c *api.Config, on bool) { c.Upgrade.Plan.EtcdUpgrade = &on })
	s.toggle("print-config", "", false, printConfigUsage, s.own("plan.printConfig"), func(c *api.Config, on bool) { c.Upgrade.Plan.PrintConfig = on })
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := c.loadUpgrade(s, args, func(u *api.UpgradeConfiguration) *string { return &u.Plan.KubernetesVersion })
		if err != nil {
			return err
		}
		workflow.Timeouts, workflow.Stdout, workflow.Options = cfg.Timeouts, c.Stdout, api.UpgradeApply{
			UpgradeTarget: cfg.Plan.UpgradeTarget, PrintConfig: cfg.Plan.PrintConfig,
			UpgradeNode: api.UpgradeNode{EtcdUpgrade: cfg.Plan.EtcdUpgrade, IgnorePreflightErrors: cfg.Plan.IgnorePreflightErrors, Patches: cfg.Apply.Patches},
		}
		if workflow.EtcdChosen = s.names("plan.etcdUpgrade"); !c.out.isText() {
			workflow.Stdout = c.Stderr
		}
		available, err := workflow.Plan(cmd.Context(), c.host("upgrade"))
		if err != nil {
			return err
		}
		return show(c, output.UpgradePlan{Header: output.KubeadmKind("UpgradePlan"), Available: available, ConfigVersions: []output.ConfigVersion{
			{Group: "kubeproxy.config.k8s.io", Current: "v1alpha1", Preferred: "v1alpha1"},
			{Group: "kubelet.config.k8s.io", Current: "v1beta1", Preferred: "v1beta1"},
		}}, c.planText(available))
	}
	return cmd
}

func (c *cli) planText(available []output.AvailableUpgrade) (text string) {
	for _, plan := range available {
		text += fmt.Sprintf("To reach %s, run this here, and then `%s upgrade node` on every other node:\n\n\t%[2]s upgrade apply %[1]s\n\n", plan.Target, c.program) +
			stepTable(plan.Components, false) + "After each node's upgrade, install its kubelet yourself:\n" + stepTable(plan.Components, true)
	}
	return cmp.Or(text, "There is no newer version to upgrade to.\n")
}

func stepTable(steps []output.UpgradeStep, kubelets bool) string {
	rows := [][]string{{"COMPONENT", "NODE", "CURRENT", "TARGET"}}
	for _, step := range steps {
		if kubelets == (step.Name == string(release.Kubelet)) {
			rows = append(rows, []string{step.Name, step.Node, step.Current, step.New})
		}
	}
	return table(append(rows, nil))
}

func (c *cli) upgradeDiff() *cobra.Command {
	workflow := &upgrade.Upgrade{First: true, Stdout: c.Stdout}
	cmd := &cobra.Command{
		Use:     "diff [VERSION]",
		Short:   "Show how an upgrade would change this node's manifests",
		Example: "  slipway upgrade diff v1.37.2",
	}
	s := upgradeSettings(cmd, &workflow.Kubeconfig)
	s.patchesFlag("apply.patches", func(c *api.Config) *api.Patches { return &c.Upgrade.Apply.Patches })
	lines := cmd.Flags().UintP("context-lines", "c", report.DiffContext, "How many unchanged lines to show around each change")
	for _, name := range []string{"api-server-manifest", "controller-manager-manifest", "scheduler-manifest"} {
		cmd.Flags().String(name, "", "")
		_ = cmd.Flags().MarkDeprecated(name, "the manifests in /etc/kubernetes/manifests are compared")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c.printer.KeepStdoutClean()
		cfg, err := c.loadUpgrade(s, args, func(u *api.UpgradeConfiguration) *string { return &u.Diff.KubernetesVersion })
		if err != nil {
			return err
		}
		workflow.Timeouts, workflow.Options.UpgradeNode, workflow.Options.KubernetesVersion = cfg.Timeouts, cfg.Apply.UpgradeNode, cfg.Diff.KubernetesVersion
		workflow.EtcdChosen = s.names("apply.etcdUpgrade")
		if !cmd.Flag("context-lines").Changed && cfg.Diff.ContextLines > 0 {
			*lines = uint(cfg.Diff.ContextLines)
		}
		return workflow.Diff(cmd.Context(), c.host("upgrade"), int(*lines))
	}
	return cmd
}
