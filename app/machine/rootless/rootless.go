// Package rootless runs the control plane as unprivileged users, for the RootlessControlPlane gate.
package rootless

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
)

// The files that list the accounts.
const (
	Users  = "/etc/passwd"
	Groups = "/etc/group"
)

// keyReaders is the group of the two components that sign service account tokens.
const keyReaders = "kubeadm-sa-key-readers"

var accounts = map[release.Component]string{
	release.Etcd: "kubeadm-etcd", release.APIServer: "kubeadm-kas", release.ControllerManager: "kubeadm-kcm", release.Scheduler: "kubeadm-ks",
}

// editing keeps the phases that run at once from racing for /etc/passwd.
var editing sync.Mutex

// Prepare creates a component's own user, if need be, and gives it the component's files.
func Prepare(ctx context.Context, h *host.Host, node *api.Node, component release.Component) error {
	editing.Lock()
	defer editing.Unlock()
	name, groups := accounts[component], accounts[component]
	if signsTokens(component) {
		groups += "," + keyReaders
	}
	gid, gidErr := ensure(ctx, h, Groups, name, "groupadd", "--system", name)
	readers, readersErr := ensure(ctx, h, Groups, keyReaders, "groupadd", "--system", keyReaders)
	if err := cmp.Or(gidErr, readersErr); err != nil {
		return err
	}
	uid, err := ensure(ctx, h, Users, name, "useradd", "--system", "--no-create-home", "--shell=/bin/false", "--gid="+name, "--groups="+groups, name)
	if err == nil && signsTokens(component) {
		err = h.Grant(ctx, pki.Dir(node.Cluster.CertificatesDir).Key(pki.ServiceAccount), 0, readers, 0o640)
	}
	for _, path := range ownedPaths(node, component) {
		if err == nil {
			err = h.Grant(ctx, path, uid, gid, lo.Ternary(path == node.EtcdDataDir(), 0o700, host.Private))
		}
	}
	return err
}

// Demote makes a pod run as the user that Prepare has made.
func Demote(files host.Reader, component release.Component, pod *corev1.Pod) {
	id := func(database, name string) int64 {
		found, _ := lookup(files, database, name)
		return int64(found)
	}
	identity := pod.Spec.SecurityContext
	identity.RunAsUser, identity.RunAsGroup = new(id(Users, accounts[component])), new(id(Groups, accounts[component]))
	if signsTokens(component) {
		identity.SupplementalGroups = []int64{id(Groups, keyReaders)}
	}
	limits := &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
	if component == release.APIServer {
		limits.Capabilities.Add = []corev1.Capability{"NET_BIND_SERVICE"}
	} else {
		limits.AllowPrivilegeEscalation = new(false)
	}
	manifest.Container(pod).SecurityContext = limits
}

func signsTokens(component release.Component) bool {
	return component == release.APIServer || component == release.ControllerManager
}

// RemoveAccounts deletes the users and groups that Prepare made.
func RemoveAccounts(ctx context.Context, h *host.Host) error {
	remove := func(database, name, program string) error {
		if _, found := lookup(h, database, name); !found {
			return nil
		}
		return h.Run(ctx, host.Change{Verb: host.Delete, Target: name + " in " + database}, "", program, name)
	}
	for _, component := range manifest.All {
		if err := remove(Users, accounts[component], "userdel"); err != nil {
			return err
		}
		if err := remove(Groups, accounts[component], "groupdel"); err != nil {
			return err
		}
	}
	return remove(Groups, keyReaders, "groupdel")
}

func ownedPaths(node *api.Node, component release.Component) []string {
	certs := pki.Dir(node.Cluster.CertificatesDir)
	return map[release.Component][]string{
		release.Etcd: {certs.Key("etcd/server"), certs.Key("etcd/peer"), node.EtcdDataDir()},
		release.APIServer: {
			certs.PublicKey(pki.ServiceAccount), certs.Key(pki.APIServer), certs.Key("apiserver-kubelet-client"),
			certs.Key("front-proxy-client"), certs.Key(pki.EtcdClient),
		},
		release.ControllerManager: {kubeconfig.Path(kubeconfig.ControllerManager), certs.Key(pki.ClusterCA)},
		release.Scheduler:         {kubeconfig.Path(kubeconfig.Scheduler)},
	}[component]
}

// ensure returns the ID of a user or group, running the command that adds it if it is absent.
func ensure(ctx context.Context, h *host.Host, database, name, program string, args ...string) (int, error) {
	if id, found := lookup(h, database, name); found {
		return id, nil
	}
	if err := h.Run(ctx, host.Change{Verb: host.Add, Target: name + " to " + database}, "", program, args...); err != nil {
		return 0, err
	}
	id, found := lookup(h, database, name)
	if !found && !h.DryRun() {
		return 0, fmt.Errorf("%s did not add %s to %s", program, name, database)
	}
	return id, nil
}

func lookup(h host.Reader, database, name string) (id int, found bool) {
	data, _ := h.ReadFile(database)
	for line := range strings.Lines(string(data)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[0] == name {
			id, err := strconv.Atoi(fields[2])
			return id, err == nil
		}
	}
	return 0, false
}
