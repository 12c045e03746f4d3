package cache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/modfile"
)

const kubernetesModule = "k8s.io/kubernetes"

// servers is one binary that acts as the program whose name it is called by. kubeadm stays out of it:
// as the judge of parity and the peer of benchmarks, it must not carry the flags and start-up work of the others.
const servers = "servers"

const serversMain = `package main

import (
	"context"
	"log"
	"os"
	"path/filepath"
	_ "time/tzdata"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app"
	controllers "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	kubelet "k8s.io/kubernetes/cmd/kubelet/app"
)

func main() {
	switch name := filepath.Base(os.Args[0]); name {
	case "kube-apiserver":
		os.Exit(cli.Run(apiserver.NewAPIServerCommand()))
	case "kube-controller-manager":
		os.Exit(cli.Run(controllers.NewControllerManagerCommand()))
	case "kube-proxy":
		os.Exit(cli.Run(proxy.NewProxyCommand()))
	case "kube-scheduler":
		os.Exit(cli.Run(scheduler.NewSchedulerCommand()))
	case "kubelet":
		os.Exit(cli.Run(kubelet.NewKubeletCommand(context.Background())))
	default:
		log.Fatalf("no program is called %s", name)
	}
}`

// buildKubernetes fills dir from the source of a version.
func buildKubernetes(ctx context.Context, version, dir string) error {
	build, err := kubernetesBuild(ctx, version)
	if err != nil {
		return err
	}
	build.packages = []string{kubernetesModule + "/cmd/kubeadm", kubernetesModule + "/cmd/kubectl"}
	build.mains = map[string]string{servers: serversMain}
	err = build.into(ctx, dir)
	for _, name := range kubernetesBinaries {
		if link := filepath.Join(dir, name); err == nil && !exists(link) {
			err = os.Symlink(servers, link)
		}
	}
	return err
}

// kubernetesBuild returns a build of no package yet, which stamps the version as a release does.
func kubernetesBuild(ctx context.Context, version string) (goBuild, error) {
	build := goBuild{module: kubernetesModule + "@v" + version}
	major, rest, _ := strings.Cut(version, ".")
	minor, _, _ := strings.Cut(rest, ".")
	for _, stamped := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		for _, setting := range []string{"gitVersion=v" + version, "gitMajor=" + major, "gitMinor=" + minor, "gitCommit=lab", "gitTreeState=clean"} {
			build.stamp = append(build.stamp, stamped+"."+setting)
		}
	}
	goMod, err := readGoMod(ctx, build.module)
	if err != nil {
		return build, err
	}
	// The staging modules lie in Kubernetes' own tree, and are published as v0.MINOR.PATCH.
	for _, staged := range goMod.Replace {
		if modfile.IsDirectoryPath(staged.New.Path) {
			build.directives = append(build.directives, fmt.Sprintf("replace %s => %[1]s v0.%s", staged.Old.Path, rest))
		}
	}
	for _, setting := range goMod.Godebug {
		build.directives = append(build.directives, "godebug "+setting.Key+"="+setting.Value)
	}
	return build, nil
}

func readGoMod(ctx context.Context, module string) (*modfile.File, error) {
	downloaded, err := download(ctx, module)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(downloaded.GoMod)
	if err != nil {
		return nil, err
	}
	return modfile.Parse(downloaded.GoMod, text, nil)
}

// moduleFiles are places in Go's module cache.
type moduleFiles struct{ Dir, GoMod string }

func download(ctx context.Context, module string) (files moduleFiles, err error) {
	cmd := command(ctx, "go", "mod", "download", "-json", module)
	// Inside a module, the command would add to that one's go.sum.
	cmd.Dir = "/"
	output, err := cmd.Output()
	if err := errors.Join(err, json.Unmarshal(output, &files)); err != nil {
		return files, fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return files, nil
}
