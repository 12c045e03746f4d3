//go:build e2e

package e2e

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"slipway/test/lab"
	"slipway/test/labtest"
)

const (
	parityData   = "testdata/parity"
	parityConfig = "/root/parity.yaml"
)

// parityCase is a config in parityData.
type parityCase struct {
	config string
	// versions is empty for all.
	versions []string
	// before is a script that prepares the host, the same for both tools.
	before string
}

var parityCases = []parityCase{
	{config: "everything", before: "export https_proxy=http://10.77.0.254:3128 NO_PROXY=10.0.0.0/8,.lab.test"},
	{config: "patched"},
	{config: "ipv6"},
	{config: "external", before: `kubeadm init phase certs all --config $CONFIG; kubeadm init phase kubeconfig all --config $CONFIG
		rm /etc/kubernetes/pki/{ca,front-proxy-ca}.key`},
	// kubeadm 1.37 no longer reads it.
	{config: "v1beta3", versions: []string{"1.31.4", "1.32.3", "1.33.4", "1.34.3", "1.35.4", "1.36.3"}},
	{config: "defaults", versions: []string{"1.31.4", "1.34.3", "1.35.4", "1.36.3", "1.37.2"}},
	{config: "gates-on", versions: []string{"1.32.3"}},
	{config: "gates-off", versions: []string{"1.33.4", "1.34.3"}},
}

// renderScript runs every phase that needs no cluster, and prints all that they made as an archive.
const renderScript = `
	for phase in "certs all" "kubeconfig all" "etcd local" "control-plane all" kubelet-start; do
		$TOOL init phase $phase --config $CONFIG
	done
	# kubeadm 1.31 refuses --print-manifest beside --config, and later ones mix progress into it.
	[[ $(readlink /usr/local/bin/kubeadm) = */1.31.* ]] || for addon in coredns kube-proxy; do
		$TOOL init phase addon $addon --config $CONFIG --print-manifest | sed -E '/^\[patches\]/d; s/^---(.)/---\n\1/' >>/srv/printed/addons.yaml
	done
	$TOOL config images list --config $CONFIG >/srv/printed/images
	if [ -e /etc/kubernetes/pki/ca.key ]; then
		$TOOL kubeconfig user --config $CONFIG --client-name deploy --org a --org b --validity-period 48h >/srv/printed/user.conf
	fi`

func TestParityOfFiles(t *testing.T) {
	host := parityHost(labtest.New(t))
	for _, version := range testedVersions {
		host.SetVersion(version)
		for _, c := range parityCases {
			if c.versions == nil || slices.Contains(c.versions, version) {
				installParityConfig(t, host, c.config, version)
				expectSameFiles(t, host, version+" "+c.config, c.before+"\n"+renderScript)
			}
		}
		expectSameFiles(t, host, version+" printed", `
			$TOOL config print init-defaults --component-configs KubeletConfiguration,KubeProxyConfiguration >/srv/printed/init.yaml
			for kind in join reset upgrade; do $TOOL config print $kind-defaults >/srv/printed/$kind.yaml; done
			flags="--print-manifest --kubernetes-version `+version+` --image-repository mirror.lab.test"
			$TOOL init phase addon coredns $flags --service-cidr 10.100.0.0/16 --service-dns-domain lab.internal >/srv/printed/addons.yaml
			$TOOL init phase addon kube-proxy $flags --pod-network-cidr 10.32.0.0/12 --control-plane-endpoint api.lab.test >>/srv/printed/addons.yaml`)
	}

	newest := lab.NewestVersion()
	host.SetVersion(newest)
	installParityConfig(t, host, "everything", newest)
	expectSameFiles(t, host, newest+" requests", "$TOOL certs generate-csr --config $CONFIG")
	for _, algorithm := range []string{"RSA-3072", "RSA-4096", "ECDSA-P384"} {
		expectSameFiles(t, host, newest+" "+algorithm, `
			sed -i 's/^encryptionAlgorithm:.*/encryptionAlgorithm: `+algorithm+`/' $CONFIG
			$TOOL init phase certs ca --config $CONFIG`)
	}
	expectSameFiles(t, host, newest+" flags", `
		version="--kubernetes-version `+newest+`" local="--apiserver-advertise-address 10.77.0.9" dir="--cert-dir /srv/pki"
		endpoint="--control-plane-endpoint api.lab.test" image="--image-repository mirror.lab.test"
		$TOOL init phase certs ca $version $dir
		$TOOL init phase certs apiserver $version $dir $local $endpoint --apiserver-cert-extra-sans a.lab.test,10.77.0.8 \
			--service-cidr 10.100.0.0/16 --service-dns-domain lab.internal
		$TOOL init phase kubeconfig kubelet $version $dir $local $endpoint --apiserver-bind-port 7443 --node-name other --kubeconfig-dir /srv/conf
		$TOOL init phase control-plane all $version $dir $local $endpoint $image --pod-network-cidr 10.32.0.0/12 --apiserver-extra-args v=2,profiling=false
		$TOOL config images list $version $image -o json >/srv/printed/images.yaml`)
}

func withTestedVersions() lab.Option { return lab.WithVersion(lab.NewestVersion(), testedVersions...) }

// parityHost boots a host whose kubelet service runs nothing, so that manifests start no pod.
func parityHost(l *labtest.Lab) *labtest.Host {
	host := l.Node(1, withTestedVersions())
	host.WriteFile("/etc/systemd/system/kubelet.service.d/90-idle.conf", "[Service]\nExecStart=\nExecStart=/bin/sleep infinity\n")
	host.Shell("systemctl daemon-reload; systemctl stop kubelet")
	return host
}

func installParityConfig(t *testing.T, host *labtest.Host, name, version string) {
	t.Helper()
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	host.WriteFile(parityConfig, strings.ReplaceAll(read(filepath.Join(parityData, name+".yaml")), "VERSION", version))
	// The pattern is well-formed.
	patches, _ := filepath.Glob(parityData + "/patches/*")
	for _, patch := range patches {
		host.WriteFile("/root/patches/"+filepath.Base(patch), read(patch))
	}
}

func expectSameFiles(t *testing.T, host *labtest.Host, subject, script string) {
	t.Helper()
	kubeadm, errKubeadm := filesMadeBy(host, "kubeadm", script)
	slipway, errSlipway := filesMadeBy(host, "slipway", script)
	if err := errors.Join(errKubeadm, errSlipway); err != nil {
		t.Errorf("%s: %v", subject, err)
		return
	}
	expectParity(t, subject, kubeadm, slipway)
}

// filesMadeBy runs a script on a clean host, with TOOL and CONFIG set.
func filesMadeBy(host *labtest.Host, tool, script string) (meaning, error) {
	result := host.Run("env", "TOOL="+tool, "CONFIG="+parityConfig, "bash", "-euo", "pipefail", "-c", `
		shopt -s nullglob
		rm -rf /etc/kubernetes/* /var/lib/kubelet/* /srv/*; mkdir -p /srv/printed
		{ `+script+`
		} >&2
		tar -cP /etc/kubernetes/* /var/lib/kubelet/* /srv/*`)
	if result.Code != 0 {
		return nil, fmt.Errorf("%s: exit code %d\n%s", tool, result.Code, result.Stderr)
	}
	return meaningOfArchive(result.Stdout)
}

func meaningOfArchive(archive string) (meaning, error) {
	made, files := meaning{}, map[string][]byte{}
	reader := tar.NewReader(strings.NewReader(archive))
	for header, err := reader.Next(); !errors.Is(err, io.EOF); header, err = reader.Next() {
		if err == nil && header.Typeflag == tar.TypeReg {
			files[header.Name], err = io.ReadAll(reader)
		}
		if err != nil {
			return nil, err
		}
		made[header.Name+" mode"] = fmt.Sprintf("%o %s:%s", header.Mode, header.Uname, header.Gname)
	}
	for path, data := range files {
		switch filepath.Ext(path) {
		case ".crt", ".key", ".pub", ".csr", ".pem":
			made.addPEM(path, data)
			made.addTrust(path, data, files[strings.TrimSuffix(path, ".crt")+".key"], files)
		case ".conf":
			config, err := clientcmd.Load(data)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			made.addYAML(path+" ", string(data))
			for _, user := range config.AuthInfos {
				made.addTrust(path+" user", user.ClientCertificateData, user.ClientKeyData, files)
			}
			for _, cluster := range config.Clusters {
				made.addTrust(path+" cluster", cluster.CertificateAuthorityData, nil, files)
			}
		case ".yaml":
			made.addDocuments(path, string(data))
		case ".env":
			name, value, _ := strings.Cut(string(data), "=")
			made.addFlags(path+" "+name, strings.Fields(strings.Trim(value, "\"\n")))
		default:
			made[path] = string(data)
		}
	}
	return made, nil
}
