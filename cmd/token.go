package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/machine/kubeconfig"
	"slipway/app/node/resolve"
	"slipway/app/objects/token"
)

// apiTimeout bounds the retries of a command that a person waits for at a prompt.
const apiTimeout = 15 * time.Second

func (c *cli) token() *cobra.Command {
	cmd := group("token", "Manage the tokens with which nodes join", c.tokenCreate(), c.tokenList(), c.tokenDelete(), c.tokenGenerate())
	kubeconfigFlag(cmd.PersistentFlags(), new(string))
	c.dryRunFlag(cmd.PersistentFlags())
	return cmd
}

// findKubeconfig is --kubeconfig if it was given, or else $KUBECONFIG, admin.conf or ~/.kube/config.
func findKubeconfig(cmd *cobra.Command, h *host.Host) string {
	flag := cmd.Flag("kubeconfig")
	if flag.Changed && flag.Value.String() != "" {
		return flag.Value.String()
	}
	if listed := filepath.SplitList(os.Getenv("KUBECONFIG")); len(listed) > 0 {
		return listed[max(slices.IndexFunc(listed, h.Exists), 0)]
	}
	home, _ := os.UserHomeDir()
	if _, err := h.ReadFile(flag.DefValue); err != nil && h.Exists(home+"/.kube/config") {
		return home + "/.kube/config"
	}
	return flag.DefValue
}

func (c *cli) openCluster(cmd *cobra.Command) (*host.Host, *kubeconfig.File, *cluster.Client, error) {
	h := c.host("token")
	file, err := kubeconfig.Load(h, findKubeconfig(cmd, h))
	if err != nil {
		return h, nil, nil, err
	}
	client, err := cluster.Connect(h, file, apiTimeout)
	return h, file, client, err
}

func (c *cli) tokenCreate() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create [TOKEN]",
		Short:   "Create a token, and print it",
		Example: "  slipway token create --ttl 1h --print-join-command",
	}
	s := c.newSettings(cmd.Flags(), api.InitKind, api.ClusterKind)
	printCommand := cmd.Flags().Bool("print-join-command", false, "Print the whole join command")
	s.ttlFlag("ttl")
	s.text("description", "", "What the token is for", s.own("bootstrapTokens[0].description"), func(c *api.Config) *string { return &firstToken(c).Description })
	s.list("usages", "What the token may do (default: signing,authentication)", s.own("bootstrapTokens[0].usages"),
		func(c *api.Config, usages []string) { firstToken(c).Usages = usages })
	s.list("groups", "The groups of whoever uses the token (default: "+api.NodeTokenGroup+")", s.own("bootstrapTokens[0].groups"),
		func(c *api.Config, groups []string) { firstToken(c).Groups = groups })
	s.text("certificate-key", "", "With --print-join-command, print the command for a control-plane node", s.own("certificateKey"),
		func(c *api.Config) *string { return &c.Init.CertificateKey })

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c.printer.KeepStdoutClean()
		cfg, err := s.load(c.printer.Log(""))
		if err == nil && len(args) > 0 {
			firstToken(cfg).Token, err = api.ParseToken(args[0])
		}
		if err := cmp.Or(err, resolve.Validate(c.host("token"), &api.Config{Init: cfg.Init, Origins: cfg.Origins})); err != nil {
			return err
		}
		if cmd.Flag("certificate-key").Changed && !*printCommand && c.out.isText() {
			return report.Usage.WithFix(errors.New("--certificate-key only adds to the join command"), "add --print-join-command")
		}
		h, file, client, err := c.openCluster(cmd)
		if err != nil {
			return err
		}
		invitation, err := token.Invite(h, file)
		if err != nil && (*printCommand || !c.out.isText()) {
			return err
		}
		if err := token.Create(cmd.Context(), h, client, cfg.Init.BootstrapTokens); err != nil {
			return err
		}
		if cfg.Init.CertificateKey != "" {
			// Credentials that may create a token need not be allowed to read this.
			patches, _ := client.Patches(cmd.Context(), h)
			invitation.Patches = patches.Directory
		}
		invitation.Token, invitation.CertificateKey = firstToken(cfg).Token.Reveal(), cfg.Init.CertificateKey
		switch {
		case !c.out.isText():
			c.result.Invitation = invitation
			return nil
		case *printCommand:
			return c.println(invitation.Command(c.program, " ", cmd.Flag("certificate-key").Changed))
		}
		return c.println(invitation.Token)
	}
	return cmd
}

func (c *cli) tokenList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the cluster's tokens", Example: "  slipway token list"}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h, _, client, err := c.openCluster(cmd)
		if err != nil {
			return err
		}
		tokens, err := token.List(cmd.Context(), h, client)
		// As with kubeadm, each token is a document, and an empty list is none.
		if c.shown = err == nil; err != nil || len(tokens) == 0 {
			return err
		}
		if c.out.isText() {
			return write(c.Stdout)([]byte(table(tokenRows(tokens))), nil)
		}
		for i, listed := range tokens {
			if i > 0 && c.out.format == "yaml" {
				fmt.Fprintln(c.document, "---")
			}
			if err := show(c, output.BootstrapToken{Header: output.KubeadmKind("BootstrapToken"), BootstrapToken: listed}, ""); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}

func tokenRows(tokens []api.BootstrapToken) [][]string {
	const none = "<none>"
	rows := [][]string{{"TOKEN", "TTL", "EXPIRES", "USAGES", "DESCRIPTION", "EXTRA GROUPS"}}
	for _, t := range tokens {
		ttl, expires := "<forever>", "<never>"
		if t.Expires != nil {
			ttl, expires = duration.ShortHumanDuration(time.Until(t.Expires.Time)), t.Expires.UTC().Format(time.RFC3339)
		}
		rows = append(rows, []string{
			t.Token.Reveal(), ttl, expires, cmp.Or(strings.Join(t.Usages, ","), none),
			cmp.Or(strings.Join(strings.Fields(t.Description), " "), none), cmp.Or(strings.Join(t.Groups, ","), none),
		})
	}
	return rows
}

func (c *cli) tokenDelete() *cobra.Command {
	return &cobra.Command{
		Use:     "delete TOKEN...",
		Short:   "Delete tokens, each named in full or by its first six characters",
		Example: "  slipway token delete abcdef",
		RunE: func(cmd *cobra.Command, ids []string) error {
			for i, id := range ids {
				if parsed, err := api.ParseToken(id); err == nil {
					ids[i] = parsed.ID()
				} else if !bootstraputil.BootstrapTokenRegexp.MatchString(id + ".0000000000000000") {
					return fmt.Errorf("argument %d is not a token's ID, and %w", i+1, err)
				}
			}
			h, _, client, err := c.openCluster(cmd)
			if err != nil {
				return err
			}
			for _, id := range ids {
				found, err := client.Delete(cmd.Context(), h, token.Stub(id))
				if err == nil && !found {
					err = report.WithFix(fmt.Errorf("the cluster has no token %s", id), "see `slipway token list`")
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func (c *cli) tokenGenerate() *cobra.Command {
	return &cobra.Command{
		Use:     "generate",
		Short:   "Print a random token, without creating it in a cluster",
		Example: `  slipway init --token "$(slipway token generate)"`,
		RunE:    func(*cobra.Command, []string) error { return c.println(token.Generate().Reveal()) },
	}
}
