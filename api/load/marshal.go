package load

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"

	"slipway/api"
	"slipway/api/release"
	"slipway/api/validate"
)

// Marshal writes the documents that are present as v1beta4 YAML, the component documents last.
func Marshal(cfg *api.Config) ([]byte, error) {
	var documents [][]byte
	for _, kind := range cfg.Kinds() {
		data, err := json.Marshal(cfg.Field(kind).Interface())
		if err != nil {
			return nil, fmt.Errorf("writing the %s: %w", kind, err)
		}
		documents = append(documents, api.Set(api.Set(data, "apiVersion", groupVersionOf(kind)), "kind", string(kind)).YAML())
	}
	return bytes.Join(documents, []byte("---\n")), nil
}

// Migrate rewrites a config of any version as v1beta4, and invents no value. The result is nil if
// the file has an Error. Settings that convert but will not work are warnings, to be fixed in
// the new file.
func Migrate(name string, data []byte) ([]byte, api.Problems) {
	s := &source{name: shown(name), migrating: true}
	cfg := s.config(data)
	if s.counts[api.Error] > 0 {
		return nil, s.sorted()
	}
	s.problems = append(s.problems, Normalize(cfg)...)
	if cfg.Cluster != nil {
		s.migrateGates(cfg)
		// This field is always written, and would otherwise be empty.
		if local := cfg.Cluster.Etcd.Local; local != nil {
			local.DataDir = cmp.Or(local.DataDir, api.DefaultEtcdDataDir)
		}
	}
	migrated, err := Marshal(cfg)
	if err != nil {
		s.report(api.Error, 0, api.Field{}, err.Error(), "")
		return nil, s.sorted()
	}
	cfg.Default()
	for _, problem := range validate.Config(cfg, validate.Machine{}) {
		problem.Severity = api.Warning
		s.problems = append(s.problems, problem)
	}
	return migrated, s.sorted()
}

// migrateGates replaces the gate that became a field, and drops those that have graduated.
func (s *source) migrateGates(cfg *api.Config) {
	cluster := cfg.Cluster
	drop := func(gate, message string) {
		field := api.Field{Kind: api.ClusterKind, Path: "featureGates." + gate}
		s.report(api.Warning, cfg.Origins.Of(field).Line, field, message, "")
		delete(cluster.FeatureGates, gate)
	}
	if _, isSet := cluster.FeatureGates[string(release.PublicKeysECDSA)]; isSet {
		cluster.EncryptionAlgorithm = cluster.KeyAlgorithm()
		drop(string(release.PublicKeysECDSA), fmt.Sprintf("replaced by `encryptionAlgorithm: %s`", cluster.EncryptionAlgorithm))
	}
	if target, err := release.Parse(cluster.KubernetesVersion); err == nil {
		for gate := range cluster.FeatureGates {
			if target.Gates[release.Gate(gate)] == release.Graduated {
				drop(gate, fmt.Sprintf("dropped, since it is always on in %s", target))
			}
		}
	}
}
