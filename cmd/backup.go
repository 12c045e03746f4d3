package cmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"filippo.io/age"
	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/saved/backup"
	"slipway/phases/archive"
	"slipway/phases/restore"
)

func (c *cli) backup() *cobra.Command {
	return group("backup", "Back up a control-plane node, and rebuild it", c.backupCreate(), c.backupVerify(), c.backupRestore())
}

func (c *cli) backupCreate() *cobra.Command {
	workflow := &archive.Backup{}
	cmd := &cobra.Command{
		Use:   "create FILE",
		Short: "Write an archive of etcd and this node's keys, config and manifests",
		Long: "Write an archive of etcd and this node's keys, config and manifests, while the node runs. FILE may be - for standard output.\n\n" +
			"Whoever reads the archive owns the cluster. With an external etcd it holds only the files.",
		Example: `  slipway backup create /var/backups/cluster.tar.gz
  slipway backup create - --recipient "$(age-keygen -y key.txt)" | ssh vault 'cat > cluster.tar.gz.age'`,
	}
	flags := cmd.Flags()
	kubeconfigFlag(flags, &workflow.Kubeconfig)
	recipients := flags.StringArray("recipient", nil, "Encrypt for this age public key; may be repeated")
	c.dryRunFlag(flags)
	flags.BoolVarP(&c.yes, "yes", "y", false, "Do not ask before replacing FILE")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if workflow.Recipients, err = backup.Recipients(*recipients); err != nil {
			return err
		}
		if workflow.Path = args[0]; workflow.Path == "-" {
			if !c.out.isText() {
				return report.Usage.WithFix(errors.New("standard output cannot carry both the backup and the result of -o"), "name a file, or leave -o out")
			}
			if file, isFile := c.Stdout.(*os.File); isFile && term.IsTerminal(int(file.Fd())) && !c.dryRun {
				return report.Usage.WithFix(errors.New("standard output is a terminal"), "redirect it, or name a file")
			}
			workflow.Stream = c.Stdout
			c.printer.KeepStdoutClean()
		} else if info, err := os.Stat(c.host("").Path(workflow.Path)); workflow.Path == "" || err == nil && !info.Mode().IsRegular() {
			return report.Usage.WithFix(fmt.Errorf("%q is not a regular file", workflow.Path), "name a file, or - for standard output")
		}
		return c.changing(cmd, "backup", workflow.Run)
	}
	return cmd
}

func (c *cli) backupVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify FILE",
		Short: "Check that a backup is whole, and say what it holds",
		Long:  "Check that a backup is whole, and say what it holds. FILE may be - for standard input.\n\nIt needs no root and no cluster, and writes nothing.",
		Example: `  slipway backup verify /var/backups/cluster.tar.gz
  slipway backup verify cluster.tar.gz.age --identity key.txt -o json`,
	}
	keyFiles := identityFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		h := c.host("backup")
		return c.openBackup(h, args[0], *keyFiles, func(source io.Reader, identities []age.Identity) error {
			reading := h.Log.Waiting("reading the backup")
			b, err := backup.Read(cmd.Context(), source, identities, backup.Discard)
			if reading.End(); err != nil {
				return err
			}
			if err := b.CheckKeys(); err != nil {
				return err
			}
			b.Warn(h.Log)
			if c.out.isText() {
				h.Log.Infof("Verified %s: %d files and %s of etcd's data", b, len(b.Files), megabytes(b.SnapshotSize))
				return nil
			}
			files := lo.Map(b.Files, func(file backup.File, _ int) string { return file.Path })
			return show(c, output.Backup{Header: output.SlipwayKind("Backup"), BackupOf: b.BackupOf, SnapshotBytes: b.SnapshotSize, Files: files}, "")
		})
	}
	return cmd
}

func (c *cli) backupRestore() *cobra.Command {
	workflow := &restore.Restore{}
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Rebuild a control-plane node from its backup",
		Long: "Rebuild a control-plane node from its backup, on a machine with the same address. FILE may be - for standard input.\n\n" +
			"It verifies the whole backup first, refuses while members of the old etcd cluster answer, and moves aside what it replaces.\n" +
			"Workers reconnect by themselves; other control-plane nodes are reset and join again. If it is killed, run it again.",
		Example: `  slipway backup restore /var/backups/cluster.tar.gz
  ssh vault cat cluster.tar.gz.age | slipway backup restore - --identity key.txt --yes`,
	}
	flags := cmd.Flags()
	keyFiles := identityFlag(flags)
	c.yesFlag(flags)
	c.dryRunFlag(flags)
	flags.BoolVar(&workflow.RollBack, "roll-back", false, "Also replace a control plane that runs on this machine, or that came from this backup")
	flags.StringSliceVar(&workflow.IgnorePreflightErrors, "ignore-preflight-errors", nil, "Checks whose errors become warnings, such as Swap,NumCPU, or all")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "-" && !c.yes && !c.dryRun {
			return report.Usage.WithFix(errors.New("standard input carries the backup, so it cannot answer a question"), "pass --yes")
		}
		return c.reporting(cmd, "restore", &workflow.Workflow, func(ctx context.Context, h *host.Host) error {
			return c.openBackup(h, args[0], *keyFiles, func(source io.Reader, identities []age.Identity) error {
				workflow.Source, workflow.Identities = source, identities
				return workflow.Run(ctx, h)
			})
		})
	}
	return cmd
}

func identityFlag(flags *pflag.FlagSet) *[]string {
	return flags.StringArray("identity", nil, "A file with the age secret key of an encrypted backup; may be repeated")
}

func (c *cli) openBackup(h *host.Host, path string, keyFiles []string, use func(io.Reader, []age.Identity) error) error {
	identities, err := backup.Identities(h, keyFiles)
	if err != nil {
		return err
	}
	if path == "-" {
		return use(c.Stdin, identities)
	}
	file, err := os.Open(h.Path(path))
	if err != nil {
		return fmt.Errorf("cannot read the backup: %w", err)
	}
	defer file.Close()
	return use(file, identities)
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
