package api

import (
	"reflect"
	"slices"
)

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

// Field returns the field for the document of that kind. The fields are in the order of Kinds.
func (c *Config) Field(kind Kind) reflect.Value {
	return reflect.ValueOf(c).Elem().Field(slices.Index(Kinds, kind))
}

// Kinds lists the documents that are present.
func (c *Config) Kinds() []Kind {
	return slices.DeleteFunc(slices.Clone(Kinds), func(kind Kind) bool { return c.Field(kind).IsNil() })
}

// Add makes an empty document of each kubeadm kind that is absent.
func (c *Config) Add(kinds ...Kind) {
	for _, kind := range kinds {
		if field := c.Field(kind); field.Kind() == reflect.Pointer && field.IsNil() {
			field.Set(reflect.New(field.Type().Elem()))
		}
	}
}

// Drop removes documents.
func (c *Config) Drop(kinds ...Kind) {
	for _, kind := range kinds {
		c.Field(kind).SetZero()
	}
}
