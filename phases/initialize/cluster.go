package initialize

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/patch"
	"slipway/app/objects/certshare"
	"slipway/app/objects/token"
	"slipway/phases"
)

const firstTokenDescription = "Made by init, for nodes to join with."

func (s *Init) storeConfig(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node) error {
	if err := converge.StoreClusterConfig(ctx, h, client, node); err != nil {
		return err
	}
	return converge.NotePatches(ctx, h, client, s.Description)
}

func (s *Init) removeFormerNodes(ctx context.Context, h *host.Host) error {
	return s.RemoveFormerNodes(ctx, h, func() (*cluster.Client, error) { return s.client(ctx, h) })
}

func (s *Init) uploadCerts(ctx context.Context, h *host.Host) error {
	if !s.UploadCerts {
		if !s.Whole() {
			h.Log.Warnf("nothing is uploaded without --upload-certs")
		}
		return nil
	}
	client, err := s.client(ctx, h)
	if err != nil {
		return err
	}
	key := cmp.Or(s.Config.Init.CertificateKey, certshare.NewKey())
	if err := certshare.Upload(ctx, h, client, &s.Node.Cluster, key); err != nil {
		return err
	}
	s.invitation.CertificateKey = key
	if !s.HideKey {
		h.Log.Infof("For %s, control-plane nodes can join with this certificate key:", certshare.Lifetime)
		h.Log.Print(key)
	}
	return nil
}

func (s *Init) markControlPlane(ctx context.Context, h *host.Host) error {
	client, err := s.client(ctx, h)
	if err != nil {
		return err
	}
	if err := s.Watching(ctx, h, nil, func(ctx context.Context) error { return converge.MarkControlPlane(ctx, h, client, s.Node, !s.Whole()) }); err != nil {
		return err
	}
	return converge.ExplainCloudProvider(ctx, h, client, s.Node)
}

// tokens returns the config's tokens, some of them perhaps still without a value.
func (s *Init) tokens() []api.BootstrapToken {
	tokens := slices.Clone(s.Config.Init.BootstrapTokens)
	if len(tokens) == 1 && tokens[0].Description == "" {
		tokens[0].Description = firstTokenDescription
	}
	return tokens
}

func (s *Init) bootstrapToken(ctx context.Context, h *host.Host) error {
	client, err := s.client(ctx, h)
	if err != nil {
		return err
	}
	var group errgroup.Group
	var signing []api.Token
	group.Go(func() (err error) {
		signing, err = s.ensureTokens(ctx, h, client)
		return err
	})
	group.Go(func() error { return client.Ensure(ctx, h, cluster.NodeRules()...) })
	s.createControllerAccounts(ctx, h, client)
	if err := group.Wait(); err != nil {
		return err
	}
	if !s.runsDefaultControllers(h) {
		signing = nil
	}
	// Nodes that are waiting begin to join as soon as this is there.
	return client.PublishInfo(ctx, h, s.adminPath(), signing)
}

// ensureTokens keeps a token that an earlier attempt made, with its expiry. It returns those that can sign now.
func (s *Init) ensureTokens(ctx context.Context, h *host.Host, client *cluster.Client) (signing []api.Token, err error) {
	live, err := token.List(ctx, h, client)
	if err != nil {
		return nil, err
	}
	for i, wanted := range s.tokens() {
		value, isLive := token.FindLive(live, wanted)
		if isLive {
			wanted.Token = value
			live = slices.DeleteFunc(live, func(other api.BootstrapToken) bool { return other.Token == value })
		} else if wanted.Token, err = token.Put(ctx, h, client, wanted); err != nil {
			return nil, err
		}
		if slices.Contains(wanted.Usages, "signing") && (wanted.Expires == nil || wanted.Expires.After(time.Now())) {
			signing = append(signing, wanted.Token)
		}
		if i == 0 {
			s.invitation.Token = wanted.Token.Reveal()
		}
		if !s.HideToken {
			h.Log.Print("[bootstrap-token] Using token: " + wanted.Token.Reveal())
		}
	}
	return signing, nil
}

// installing returns the phase that installs or prints an add-on, after the steps that prepare for it.
func (s *Init) installing(addon converge.Addon, first ...phases.Step) phases.Step {
	return func(ctx context.Context, h *host.Host) error {
		if s.Manifests != nil {
			return s.printAddon(ctx, h, addon)
		}
		if err := phases.InOrder(ctx, h, first...); err != nil {
			return err
		}
		client, err := s.client(ctx, h)
		if err != nil {
			return err
		}
		return addon.Ensure(ctx, h, client, s.Description, converge.Overwrite)
	}
}

func (s *Init) installKubeProxy(ctx context.Context, h *host.Host) error {
	return phases.InOrder(ctx, h, s.installing(converge.KubeProxy), s.startKubeProxy)
}

// printAddon prints even one that is disabled. It writes once, so that the two add-ons do not interleave.
func (s *Init) printAddon(ctx context.Context, h *host.Host, addon converge.Addon) error {
	enabled := s.Description
	enabled.Node = new(*s.Node)
	enabled.Node.Cluster.DNS.Disabled, enabled.Node.Cluster.Proxy.Disabled = false, false
	objects, err := addon(ctx, h, nil, enabled, converge.Overwrite)
	documents := lo.Map(objects, func(object cluster.Object, _ int) string { return "---\n" + cluster.YAML(object) })
	_, printErr := io.WriteString(s.Manifests, strings.Join(documents, ""))
	return cmp.Or(err, printErr)
}

func (s *Init) showJoinCommand(ctx context.Context, h *host.Host) error {
	file, err := kubeconfig.Load(h, s.adminPath())
	if err != nil {
		return err
	}
	invitation, err := token.Invite(h, file)
	if err != nil {
		return err
	}
	s.invitation.Endpoint, s.invitation.CACertHashes = invitation.Endpoint, invitation.CACertHashes
	if given := s.tokens()[0].Token; s.invitation.Token == "" && !given.IsZero() && !s.Whole() {
		s.invitation.Token = given.Reveal()
	}
	s.invitation.Patches = patch.Summarize(s.Patches.Files).Directory
	needed, err := s.NeededFiles(ctx, h)
	if err == nil {
		h.Log.Print(s.nextSteps(h, needed))
	}
	return err
}

// shown is the invitation without the secrets that are not to be printed.
func (s *Init) shown() output.Invitation {
	const withheld = "<value withheld>"
	shown := s.invitation
	if s.HideToken && shown.Token != "" {
		shown.Token = withheld
	}
	if s.HideKey && shown.CertificateKey != "" {
		shown.CertificateKey = withheld
	}
	return shown
}

// nextSteps ends with the worker's join command, which scripts take from the last two lines.
func (s *Init) nextSteps(h *host.Host, needed []string) string {
	const continued = " \\\n\t"
	text := "\nThe control plane is up."
	if h.DryRun() {
		text = "\nThis was a dry run: nothing was changed, and what follows is not valid."
	}
	text += " To use the cluster:\n\n  export KUBECONFIG=" + s.adminPath() + "\n\n"
	if s.installsPodNetwork() {
		text += "Each node becomes Ready in a moment, once flannel runs there.\n\n"
	} else {
		text += "Nodes become Ready once a pod network is installed: https://kubernetes.io/docs/concepts/cluster-administration/addons/\n\n"
	}
	if s.invitation.Token == "" {
		return text + "To add a node, get its command from:\n\n  " + s.Program + " token create --print-join-command\n"
	}
	if s.Node.Cluster.ControlPlaneEndpoint != "" {
		text += "To add a control-plane node, "
		if s.invitation.CertificateKey == "" {
			text += "copy the CAs and the service account keys to it (or see `" + s.Program + " init phase upload-certs --help`), and "
		}
		if copied := lo.Compact(append(needed, s.invitation.Patches)); len(copied) > 0 {
			text += "give it " + strings.Join(copied, ", ") + " as they are here, and "
		}
		text += "run there as root:\n\n  " + s.shown().Command(s.Program, continued, true) + "\n\n"
	}
	if names := patch.Summarize(s.Patches.Files).OfKubelet().Names(); len(names) > 0 {
		text += "For a worker's kubelet to have " + strings.Join(names, ", ") + ", copy that there and add --patches with its directory.\n"
	}
	return text + "To add a worker, run there as root:\n\n" + s.shown().Command(s.Program, continued, false) + "\n"
}
