package api

import "slices"

// Config is one config file, with any flags laid over it. An absent document is nil.
type Config struct {
	Init    *InitConfiguration
	Cluster *ClusterConfiguration
	Join    *JoinConfiguration
	Reset   *ResetConfiguration
	Upgrade *UpgradeConfiguration
	Kubelet Document
	Proxy   Document
	Origins Origins
}

// Kinds lists the documents that are present.
func (c *Config) Kinds() []Kind {
	present := map[Kind]bool{
		InitKind: c.Init != nil, ClusterKind: c.Cluster != nil, JoinKind: c.Join != nil, ResetKind: c.Reset != nil,
		UpgradeKind: c.Upgrade != nil, KubeletKind: c.Kubelet != nil, ProxyKind: c.Proxy != nil,
	}
	return slices.DeleteFunc(slices.Clone(Kinds), func(kind Kind) bool { return !present[kind] })
}

// Add makes an empty document of each kubeadm kind that is absent.
func (c *Config) Add(kinds ...Kind) {
	for _, kind := range kinds {
		switch kind {
		case InitKind:
			fill(&c.Init, &InitConfiguration{})
		case ClusterKind:
			fill(&c.Cluster, &ClusterConfiguration{})
		case JoinKind:
			fill(&c.Join, &JoinConfiguration{})
		case ResetKind:
			fill(&c.Reset, &ResetConfiguration{})
		case UpgradeKind:
			fill(&c.Upgrade, &UpgradeConfiguration{})
		}
	}
}

// Drop removes documents.
func (c *Config) Drop(kinds ...Kind) {
	for _, kind := range kinds {
		switch kind {
		case InitKind:
			c.Init = nil
		case ClusterKind:
			c.Cluster = nil
		case JoinKind:
			c.Join = nil
		case ResetKind:
			c.Reset = nil
		case UpgradeKind:
			c.Upgrade = nil
		case KubeletKind:
			c.Kubelet = nil
		case ProxyKind:
			c.Proxy = nil
		}
	}
}
