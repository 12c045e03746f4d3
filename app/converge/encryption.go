package converge

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/machine/manifest"
)

// CheckSecretsStayReadable refuses a first encryption config that cannot read the Secrets stored before it. The API server
// would take writes but never turn ready, and from then on neither the old nor the new config could read every Secret.
func CheckSecretsStayReadable(ctx context.Context, h *host.Host, client *cluster.Client, list []Replacement) error {
	for _, r := range list {
		if r.Component != release.APIServer || r.Now == nil || manifest.Args(r.Now).Has(encryptionFlag) || !manifest.Args(r.Next).Has(encryptionFlag) {
			continue
		}
		path := encryptionFile(r.Next)
		// With a file that cannot be read the API server does not start, and the change goes back.
		if config, _ := h.ReadFile(path); readsPlainSecrets(config) {
			continue
		}
		var secrets *corev1.SecretList
		err := client.Call(ctx, h, "the list of Secrets", func(ctx context.Context) (err error) {
			secrets, err = client.Core.Secrets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{Limit: 1})
			return err
		})
		if err != nil || len(secrets.Items) == 0 {
			return err
		}
		return report.WithFix(fmt.Errorf("with %s, %s could not read the Secrets that are stored unencrypted", path, r.Component),
			"add `- identity: {}` as the last provider for secrets, and keep it until every Secret has been written again")
	}
	return nil
}

// readsPlainSecrets is false only for an EncryptionConfiguration that covers Secrets and gives them no identity provider.
func readsPlainSecrets(text []byte) bool {
	var config struct {
		Resources []struct {
			Resources []string
			Providers []struct{ Identity *struct{} }
		}
	}
	if yaml.Unmarshal(text, &config) != nil {
		return true
	}
	covered := false
	for _, entry := range config.Resources {
		if !slices.ContainsFunc(entry.Resources, func(name string) bool { return name == "secrets" || name == "*." || name == "*.*" }) {
			continue
		}
		covered = true
		for _, provider := range entry.Providers {
			if provider.Identity != nil {
				return true
			}
		}
	}
	return !covered
}
