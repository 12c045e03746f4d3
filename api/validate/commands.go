package validate

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"slipway/api"
)

func (c *checker) firstNode() {
	root := c.at(api.InitKind, "")
	root.child("certificateKey").certificateKey(c.cfg.Init.CertificateKey)
	seen := map[string]bool{}
	for i, token := range c.cfg.Init.BootstrapTokens {
		at := root.child("bootstrapTokens").index(i)
		at.bootstrapToken(token)
		if id := token.Token.ID(); id != "" && seen[id] {
			at.child("token").errorf("an earlier token also has the ID %s", id).fix("give each token its own first six characters")
		}
		seen[token.Token.ID()] = true
	}
}

func (f field) bootstrapToken(token api.BootstrapToken) {
	if token.Token.Reveal() == api.ExampleToken {
		f.child("token").warnf("this is the well-known example token, with which anybody can join a node").fix("remove it to get a random one")
	}
	switch {
	case token.TTL != nil && token.Expires != nil:
		f.errorf("has both ttl and expires").fix("remove one of them")
	case token.TTL != nil && token.TTL.Duration < 0:
		f.child("ttl").errorf("is negative, so the token would be expired from the start").fix("write a lifetime such as 24h, or 0s for a token that never expires")
	case token.Expires != nil && token.Expires.Time.Before(time.Now()):
		f.child("expires").warnf("lies in the past, so no node can join with this token").fix("write a later time, or use ttl")
	}
	for i, usage := range token.Usages {
		if usage != "signing" && usage != "authentication" {
			f.child("usages").index(i).errorf("%q is not a usage", usage).fix("write signing or authentication")
		}
	}
	for i, group := range token.Groups {
		if bootstraputil.ValidateBootstrapGroupName(group) != nil {
			f.child("groups").index(i).errorf("%q is not a group that a token can have", group).fix("write system:bootstrappers: and then a name from a-z, 0-9, colons and dashes")
		}
	}
	if len(token.Groups) > 0 && !slices.Contains(token.Groups, api.NodeTokenGroup) {
		f.child("groups").warnf("nodes cannot join with this token unless you grant its groups the rights").fix("add %s", api.NodeTokenGroup)
	}
}

func (c *checker) join() {
	join, root := c.cfg.Join, c.at(api.JoinKind, "")
	if root.child("caCertPath").absolutePath(join.CACertPath) && !strings.HasSuffix(join.CACertPath, ".crt") {
		root.child("caCertPath").errorf("must name a file that ends in .crt").fix("write it like %s/ca.crt", api.DefaultCertificatesDir)
	}
	if join.ControlPlane != nil {
		root.child("controlPlane.certificateKey").certificateKey(join.ControlPlane.CertificateKey)
		if c.joining() && c.cfg.Cluster != nil && c.cfg.Cluster.ControlPlaneEndpoint == "" {
			root.child("controlPlane").errorf("the cluster has no controlPlaneEndpoint, so it cannot have a second control-plane node").
				fix("give the cluster a stable endpoint first: in its kubeadm-config ConfigMap, its API server certificate and its kubeconfigs")
		}
	}
	root.child("discovery").discovery(join.Discovery)
}

func (f field) discovery(discovery api.Discovery) {
	byToken, byFile := discovery.BootstrapToken, discovery.File
	switch {
	case byToken == nil && byFile == nil:
		f.errorf("nothing says how to find the cluster").fix("set discovery.bootstrapToken or discovery.file; `slipway token create --print-join-command` on a control-plane node prints the values")
	case byToken != nil && byFile != nil:
		f.errorf("has both bootstrapToken and file").fix("remove one of them")
	case byToken != nil:
		f.child("bootstrapToken").tokenDiscovery(byToken)
	default:
		f.child("file.kubeConfigPath").discoveryFile(byFile.KubeConfigPath)
	}
	if token := discovery.TLSBootstrapToken; token != "" && (byToken == nil || token != byToken.Token) {
		f.child("tlsBootstrapToken").token(token)
	}
}

func (f field) token(text string) {
	const fix = "`slipway token create` on a control-plane node prints one"
	if _, err := api.ParseToken(text); text == "" {
		f.errorf("no token is given").fix(fix)
	} else if err != nil {
		f.errorf("%v", err).fix(fix)
	}
}

var caHash = regexp.MustCompile(`(?i)^sha256:[0-9a-f]{64}$`)

func (f field) tokenDiscovery(discovery *api.TokenDiscovery) {
	const printed = "`slipway token create --print-join-command` on a control-plane node prints it"
	f.child("token").token(discovery.Token)
	if at := f.child("apiServerEndpoint"); discovery.APIServerEndpoint == "" {
		at.errorf("the API server's address is missing").fix(printed)
	} else if endpoint, isSound := at.endpoint(discovery.APIServerEndpoint); isSound && endpoint.Port == 0 {
		endpoint.Port = api.DefaultBindPort
		at.errorf("has no port").fix("write it like %s", endpoint)
	}
	if len(discovery.CACertHashes) == 0 && !discovery.UnsafeSkipCAVerification {
		f.child("caCertHashes").errorf("with no CA hash the cluster's identity cannot be checked").fix(printed + "; unsafeSkipCAVerification goes without")
	}
	for i, hash := range discovery.CACertHashes {
		if !caHash.MatchString(hash) {
			f.child("caCertHashes").index(i).errorf("a CA hash is sha256: and 64 hexadecimal digits").fix(printed)
		}
	}
}

func (f field) discoveryFile(location string) {
	switch parsed, err := url.Parse(location); {
	case location == "":
		f.errorf("is empty").fix("write the path or https URL of a kubeconfig")
	case !strings.Contains(location, "://"):
		f.wantsFile(location)
	case err != nil || !isHostPort(parsed):
		f.errorf("is not a valid URL").fix("write it like https://example.com/cluster-info.yaml")
	case parsed.Scheme != "https":
		f.errorf("a discovery file that is fetched over %s could be forged", parsed.Scheme).fix("use https, or copy the file to the node")
	}
}

func (c *checker) reset() {
	reset, root := c.cfg.Reset, c.at(api.ResetKind, "")
	root.child("certificatesDir").absolutePath(reset.CertificatesDir)
	root.child("criSocket").criSocket(reset.CRISocket)
	root.child("timeouts").timeouts(reset.Timeouts)
	for i, flag := range reset.UnmountFlags {
		oneOf(root.child("unmountFlags").index(i).errorf, flag, "MNT_FORCE", "MNT_DETACH", "MNT_EXPIRE", "UMOUNT_NOFOLLOW")
	}
	if has := func(flag string) bool { return slices.Contains(reset.UnmountFlags, flag) }; has("MNT_EXPIRE") && (has("MNT_FORCE") || has("MNT_DETACH")) {
		root.child("unmountFlags").warnf("the kernel refuses MNT_EXPIRE together with MNT_FORCE or MNT_DETACH").fix("remove MNT_EXPIRE")
	}
}

func (c *checker) upgrade() {
	upgrade, root := c.cfg.Upgrade, c.at(api.UpgradeKind, "")
	root.child("apply.kubernetesVersion").version(upgrade.Apply.KubernetesVersion)
	root.child("plan.kubernetesVersion").version(upgrade.Plan.KubernetesVersion)
	root.child("diff.kubernetesVersion").version(upgrade.Diff.KubernetesVersion)
	root.child("apply.imagePullPolicy").pullPolicy(upgrade.Apply.ImagePullPolicy)
	root.child("node.imagePullPolicy").pullPolicy(upgrade.Node.ImagePullPolicy)
	root.child("apply.patches").patches(upgrade.Apply.Patches)
	root.child("node.patches").patches(upgrade.Node.Patches)
	root.child("timeouts").timeouts(upgrade.Timeouts)
	if upgrade.Diff.ContextLines < 0 {
		root.child("diff.contextLines").errorf("is negative").fix("write the number of unchanged lines to show")
	}
}
