package validate

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"slipway/api"
	"slipway/api/release"
)

func (c *checker) etcd(at field) {
	switch etcd := c.cfg.Cluster.Etcd; {
	case etcd.Local != nil && etcd.External != nil:
		at.errorf("has both local and external").fix("remove one of them")
	case etcd.Local != nil:
		c.localEtcd(at.child("local"), etcd.Local)
	case etcd.External != nil:
		c.externalEtcd(at.child("external"), etcd.External)
	}
}

func (c *checker) localEtcd(at field, local *api.LocalEtcd) {
	if at.child("dataDir").absolutePath(local.DataDir) {
		for _, other := range []string{c.cfg.Cluster.CertificatesDir, "/etc/kubernetes", "/var/lib/kubelet"} {
			if api.Within(other, local.DataDir) {
				at.child("dataDir").errorf("%s also holds %s, and reset empties etcd's directory", local.DataDir, other).fix("give etcd a directory of its own, such as %s", api.DefaultEtcdDataDir)
				break
			}
		}
	}
	at.image(local.ImageMeta)
	at.child("serverCertSANs").certSANs(local.ServerCertSANs)
	at.child("peerCertSANs").certSANs(local.PeerCertSANs)
	at.child("extraEnvs").envs(local.ExtraEnvs)

	f := flags{local.ExtraArgs, at.child("extraArgs"), release.Etcd}
	c.checkFlags(f)
	c.etcdVersion(at, local, f)
	c.files(f, []api.HostPathMount{sameOnHost("etcd-certs", path.Join(c.cfg.Cluster.CertificatesDir, "etcd")), sameOnHost("etcd-data", local.DataDir)}, "")
	for _, name := range []string{"data-dir", "wal-dir"} {
		if dir := f.Get(name); dir != "" && !api.Within(dir, local.DataDir) {
			f.value(name).breaksf("%s lies outside the mounted %s, so etcd's data would be lost with its container", name, local.DataDir).fix("remove the flag, and set etcd.local.dataDir")
		}
	}
	c.etcdListeners(f)
}

func (c *checker) etcdVersion(at field, local *api.LocalEtcd, f flags) {
	tag := local.ImageTag
	if tag == "" && c.target != nil {
		tag = c.target.Tags.Etcd
	}
	version, err := release.ParseEtcd(tag)
	if err != nil {
		return
	}
	if version.LessThan(release.MinExternalEtcd.Version) {
		at.child("imageTag").breaksf("etcd %s lacks the health endpoints that are probed", version).fix("use %s or later, or remove the tag", release.MinExternalEtcd)
	}
	for i, arg := range f.Args {
		if !version.Refuses(arg.Name) {
			if successor, clashes := version.Clash(arg.Name, f.Lookup); clashes {
				f.at.index(i).child("name").errorf("etcd %s exits when --%s is also set by --%s", version, arg.Name, successor).fix("remove --%s", arg.Name)
			}
			continue
		}
		found := f.at.index(i).child("name").errorf("etcd %s has no --%s, and exits when it is given", version, arg.Name).fix("remove the flag")
		if plain, isExperimental := strings.CutPrefix(arg.Name, "experimental-"); isExperimental {
			found.fix("use %s, or the entry of feature-gates that replaced it", plain)
		} else if !version.HasFeatureGates() {
			found.fix("use the flag that starts with experimental-")
		}
	}
}

func (c *checker) etcdListeners(f flags) {
	lists := map[string][]*url.URL{}
	for _, name := range []string{"listen-client-urls", "listen-client-http-urls", "listen-peer-urls", "listen-metrics-urls", "advertise-client-urls", "initial-advertise-peer-urls"} {
		value, isSet := f.Lookup(name)
		if !isSet || value == "" {
			continue
		}
		for text := range strings.SplitSeq(value, ",") {
			switch parsed := f.value(name).etcdURL(strings.TrimSpace(text)); {
			case parsed == nil || strings.HasPrefix(parsed.Scheme, "unix"):
			case parsed.Port() == "" || parsed.Path != "":
				f.value(name).errorf("each URL of %s needs a port and no path", name).fix("write it like https://192.0.2.10:2379")
			case strings.HasPrefix(name, "listen-") && parsed.Hostname() != "localhost" && !isIP(parsed.Hostname()):
				f.value(name).errorf("etcd listens only on IP addresses, not on %q", parsed.Hostname()).fix("write the address, or 0.0.0.0 for all")
			default:
				lists[name] = append(lists[name], parsed)
			}
		}
	}
	servesLoopback := func(u *url.URL) bool {
		address, _ := netip.ParseAddr(u.Hostname())
		return u.Scheme == "https" && u.Port() == "2379" && (address.IsUnspecified() || address.IsLoopback() || u.Hostname() == "localhost")
	}
	if clients := lists["listen-client-urls"]; clients != nil && !slices.ContainsFunc(clients, servesLoopback) &&
		!f.Has("advertise-client-urls") && !c.flagsOf(apiServer).Has("etcd-servers") {
		f.value("listen-client-urls").breaksf("the API server connects to etcd on loopback, which listen-client-urls leaves out").fix("add https://127.0.0.1:2379, or https://[::1]:2379 for IPv6")
	}
	switch metrics := lists["listen-metrics-urls"]; {
	case f.Has("listen-metrics-urls") && f.Get("listen-metrics-urls") == "":
		f.value("listen-metrics-urls").breaksf("etcd is probed on its metrics listener, which an empty listen-metrics-urls turns off").fix("remove the flag")
	case metrics != nil && metrics[0].Scheme == "https" && !isFalse(f.Get("client-cert-auth")):
		f.value("listen-metrics-urls").breaksf("etcd is probed at the first of listen-metrics-urls, and over https it wants a certificate that probes lack").fix("put http://127.0.0.1:2381 first")
	case metrics != nil && (metrics[0].Port() == "2379" || metrics[0].Port() == "2380") && !f.Has("listen-client-urls") && !f.Has("listen-peer-urls"):
		f.value("listen-metrics-urls").warnf("etcd already uses port %s for clients or peers", metrics[0].Port()).fix("use port 2381")
	}
}

// etcdURL returns nil after reporting a malformed URL.
func (f field) etcdURL(text string) *url.URL {
	parsed, err := url.Parse(text)
	if err == nil && (parsed.Scheme == "unix" || parsed.Scheme == "unixs") {
		return parsed
	}
	if strings.Count(text, "://") > 1 {
		f.errorf("%q has a second :// in it, so it is not one URL", text).fix("remove the part that is repeated, as by a template, or put a comma between two URLs")
		return nil
	}
	if err == nil && parsed.Port() == "" && (strings.HasSuffix(parsed.Host, ":") || strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, ":")) {
		f.errorf("%q has no port after its host %s, and what follows is not a part of an address", text, parsed.Hostname()).fix("write it like https://192.0.2.10:2379")
		return nil
	}
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || !isHostPort(parsed) {
		f.errorf("%q is not a URL of etcd", text).fix("write it like https://192.0.2.10:2379, with brackets around an IPv6 address")
		return nil
	}
	return parsed
}

func isHostPort(u *url.URL) bool {
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	bareIPv6 := strings.Contains(u.Hostname(), ":") && !strings.HasPrefix(u.Host, "[")
	return u.Hostname() != "" && !bareIPv6 && !strings.Contains(u.Host, ",") && (u.Port() == "" || err == nil && port > 0)
}

func (c *checker) externalEtcd(at field, external *api.ExternalEtcd) {
	if len(external.Endpoints) == 0 {
		at.child("endpoints").errorf("names no etcd member").fix("list their URLs, like https://192.0.2.10:2379")
	}
	usesTLS := external.CAFile != "" || external.CertFile != "" || external.KeyFile != ""
	urls := func(list field, endpoints []string, needsTLS bool) {
		for i, endpoint := range endpoints {
			// The API server gets the list joined by commas, so an entry may hold several.
			for text := range strings.SplitSeq(endpoint, ",") {
				switch parsed := list.index(i).etcdURL(text); {
				case parsed == nil || strings.HasPrefix(parsed.Scheme, "unix"):
				case parsed.Scheme == "http" && needsTLS:
					list.index(i).errorf("is plain http, though certificates are given").fix("write https, or remove caFile, certFile and keyFile")
				case parsed.Port() == "":
					list.index(i).warnf("has no port").fix("add it; etcd's is usually 2379")
				}
			}
		}
	}
	urls(at.child("endpoints"), external.Endpoints, usesTLS)
	urls(at.child("httpEndpoints"), external.HTTPEndpoints, false)
	if (external.CertFile == "") != (external.KeyFile == "") {
		at.errorf("certFile and keyFile go together").fix("set both or neither")
	}
	if external.CertFile != "" && external.CAFile == "" {
		at.child("caFile").errorf("is needed with a client certificate").fix("name the CA that signed etcd's serving certificate")
	}
	ca, cert, key := c.read(at.child("caFile"), external.CAFile), c.read(at.child("certFile"), external.CertFile), c.read(at.child("keyFile"), external.KeyFile)
	if ca != nil && !x509.NewCertPool().AppendCertsFromPEM(ca) {
		at.child("caFile").errorf("%s holds no PEM certificate", external.CAFile).fix("copy etcd's CA certificate there")
	}
	if cert != nil && key != nil {
		if _, err := tls.X509KeyPair(cert, key); err != nil {
			at.child("keyFile").errorf("%s and %s are not a usable pair: %v", external.CertFile, external.KeyFile, err).fix("supply a PEM certificate and its key, with no passphrase")
		}
	}
}

// read returns nil for a file that is not named or cannot be had.
func (c *checker) read(at field, file string) []byte {
	if file == "" || !at.absolutePath(file) {
		return nil
	}
	if c.machine.ReadFile == nil {
		at.wantsFile(file)
		return nil
	}
	data, err := c.machine.ReadFile(file)
	switch {
	case err == nil:
		return append([]byte{}, data...)
	case errors.Is(err, fs.ErrNotExist) && c.joining() && c.cfg.Join.ControlPlane.CertificateKey != "":
		// Join downloads it.
	case errors.Is(err, fs.ErrNotExist):
		at.warnf("%s does not exist on this machine", file).fix("create it on the node first")
	case errors.Is(err, fs.ErrPermission):
		at.warnf("%s was not checked, since this user may not read it", file).fix("run as root to check it")
	default:
		at.errorf("cannot be read: %v", err).fix("name a PEM file")
	}
	return nil
}
