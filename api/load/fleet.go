package load

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
)

// Fleet loads a cluster file: one Cluster, and any of the documents that Bytes reads. Neither result is nil or has defaults.
func Fleet(name string, data []byte) (*api.Fleet, *api.Config, api.Problems) {
	s, fleet := &source{name: shown(name)}, &api.Fleet{}
	own, others := lo.FilterReject(s.trees(data), func(root *node, _ int) bool {
		return root.shape == mapping && (root.get("kind").value() == string(api.FleetKind) || strings.HasPrefix(root.get("apiVersion").value(), "cluster.slipway"))
	})
	cfg := s.decodeAll(others)
	switch at := (api.Field{Kind: api.FleetKind}); {
	case len(own) == 0:
		if s.counts[api.Error] == 0 {
			s.report(api.Error, 0, at, "the file has no Cluster", "add a document with `apiVersion: "+api.FleetVersion+"`, `kind: Cluster` and its `hosts`")
		}
	case len(own) > 1:
		s.report(api.Error, own[1].line, at, fmt.Sprintf("a second Cluster; the first is at line %d", own[0].line), "give each cluster a file of its own")
	case own[0].get("apiVersion").value() != api.FleetVersion || own[0].get("kind").value() != string(api.FleetKind):
		s.report(api.Error, own[0].lineOf("apiVersion"), at, "this slipway reads only a Cluster of "+api.FleetVersion, "write that apiVersion and kind, or use a newer slipway")
	default:
		f := fitter{source: s, kind: api.FleetKind, version: v1beta4, origins: cfg.Origins}
		if err := json.Unmarshal(f.fit(own[0], schemas[api.FleetKind], "").json(), fleet); err != nil {
			s.report(api.Error, own[0].line, at, err.Error(), "")
		}
	}
	return fleet, cfg, s.sorted()
}
