package doctor

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/check/diagnose"
	"slipway/app/client/cri"
	"slipway/app/client/etcd"
	"slipway/app/machine/credential"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/node"
)

// logLines is how much of the end of each log a bundle has.
const logLines = 2000

// Bundle writes the archive for a bug report. It reads only the files and logs that are named here,
// and all of it passes the censor. What cannot be had is described in its place.
func Bundle(ctx context.Context, h *host.Host, socket, version string, findings output.DoctorReport, w io.Writer) error {
	e := newExam(ctx, h, socket)
	hidden := newCensor(h, e.kubelet, e.pods)
	entries := map[string]string{
		"doctor.txt": Text(findings), "facts.txt": "slipway " + version + "\n" + e.facts(ctx),
		"certificates.json": e.certificates(), "kubelet/flags.txt": strings.Join(e.kubelet.Args.Strings(), "\n") + "\n",
	}
	config := *e.kubelet.Config
	config.StaticPodURLHeader = nil
	entries["kubelet/config.yaml"] = orError(yaml.Marshal(config))
	for _, unit := range slices.DeleteFunc([]string{kubelet.ServiceName, cri.ServiceName(e.socket)}, func(unit string) bool { return unit == "" }) {
		entries["logs/"+unit+".log"] = orError(h.Output(ctx, "journalctl", append(host.JournalOf(unit), fmt.Sprint("--lines=", logLines), "--no-pager", "--output=short-iso")...))
	}
	for component, pod := range e.pods {
		entries["manifests/"+string(component)+".yaml"] = orError(yaml.Marshal(withoutValues(pod)))
		maps.Copy(entries, e.podLogs(component))
	}
	if e.pods[release.Etcd] != nil {
		entries["etcd.txt"] = orError(e.etcdStatus(ctx))
	}

	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		text := hidden.apply(entries[name])
		if err := archive.WriteHeader(&tar.Header{Name: "slipway-bundle/" + name, Size: int64(len(text)), Mode: int64(host.Private), ModTime: e.now}); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, text); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

func orError[T string | []byte](content T, err error) string {
	if err != nil {
		return "not available: " + err.Error() + "\n"
	}
	return string(content)
}

func (e *exam) facts(ctx context.Context) string {
	text := "time: " + e.now.UTC().Format(time.RFC3339) + "\n"
	if info, err := e.runtime(); err == nil {
		text += fmt.Sprintf("runtime: %s %s at %s\n", info.Name, info.Version, e.socket)
	}
	for _, command := range [][]string{{"uname", "-srm"}, {"kubelet", "--version"}, {"ip", "-brief", "address"}, {"ip", "route"}, {"ls", "-lA", manifest.Dir}} {
		text += "\n$ " + strings.Join(command, " ") + "\n" + orError(e.Output(ctx, command[0], command[1:]...))
	}
	for _, path := range []string{"/etc/os-release", "/proc/loadavg", "/proc/meminfo", "/proc/swaps"} {
		text += "\n$ cat " + path + "\n" + orError(e.ReadFile(path))
	}
	return text
}

func (e *exam) certificates() string {
	self, err := node.Local(e.Host)
	if err != nil {
		return orError("", err)
	}
	expiries, err := credential.Expiries(e.Silently(), &self.Cluster)
	if err != nil {
		return orError("", err)
	}
	expiries.Header = output.KubeadmKind("CertificateExpirationInfo")
	return orError(json.MarshalIndent(expiries, "", "  "))
}

// podLogs returns the logs of a component's last two runs. It reads the disk, since the runtime may be down.
func (e *exam) podLogs(component release.Component) map[string]string {
	paths, _ := filepath.Glob(e.Path(fmt.Sprintf("/var/log/pods/kube-system_%s-*/%[1]s/*.log", component)))
	for i := range paths {
		paths[i] = filepath.Join("/", strings.TrimPrefix(paths[i], e.Path("/")))
	}
	slices.SortFunc(paths, func(a, b string) int { return e.ModTime(b).Compare(e.ModTime(a)) })
	logs := map[string]string{}
	for i, path := range paths[:min(len(paths), 2)] {
		// Lines that the runtime has split are joined, so that the censor sees each whole.
		data, err := e.ReadFile(path)
		lines := diagnose.ParseContainerLog(string(data))
		logs["logs/"+string(component)+[]string{".log", ".previous.log"}[i]] = orError(strings.Join(lines[max(len(lines)-logLines, 0):], "\n")+"\n", err)
	}
	return logs
}

func (e *exam) etcdStatus(ctx context.Context) (text string, err error) {
	client, err := etcd.Connect(e.Host, e.pods[release.Etcd], etcdAnswerTime)
	if err != nil {
		return "", err
	}
	defer client.Close()
	members, err := client.Examine(ctx, e.Host)
	for _, member := range client.WithQuotas(ctx, members) {
		text += fmt.Sprintf("%s %+v\n", member.HexID(), member)
	}
	return text, err
}
