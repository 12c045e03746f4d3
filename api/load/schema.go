package load

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"slipway/api"
)

var schemas = map[api.Kind]reflect.Type{
	api.FleetKind:   reflect.TypeFor[api.Fleet](),
	api.InitKind:    reflect.TypeFor[api.InitConfiguration](),
	api.ClusterKind: reflect.TypeFor[api.ClusterConfiguration](),
	api.JoinKind:    reflect.TypeFor[api.JoinConfiguration](),
	api.ResetKind:   reflect.TypeFor[api.ResetConfiguration](),
	api.UpgradeKind: reflect.TypeFor[api.UpgradeConfiguration](),
	api.KubeletKind: reflect.TypeFor[kubelet.KubeletConfiguration](),
	api.ProxyKind:   reflect.TypeFor[kubeproxy.KubeProxyConfiguration](),
}

// componentVersions holds the apiVersions of the kinds that are not kubeadm's.
var componentVersions = map[api.Kind]string{api.KubeletKind: api.KubeletGroupVersion, api.ProxyKind: api.ProxyGroupVersion}

func isComponent(kind api.Kind) bool { return componentVersions[kind] != "" }

func groupVersionOf(kind api.Kind) string { return cmp.Or(componentVersions[kind], api.GroupVersion) }

// member is a field of a struct, under its JSON name.
type member struct {
	name string
	of   reflect.Type
}

// members holds a struct's fields by their folded names.
type members map[string]member

var memberCache sync.Map

func membersOf(t reflect.Type) members {
	if cached, found := memberCache.Load(t); found {
		return cached.(members)
	}
	all := members{}
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "" && field.Anonymous:
			maps.Copy(all, membersOf(indirect(field.Type)))
		case name != "" && name != "-":
			all[fold(name)] = member{name, field.Type}
		}
	}
	memberCache.Store(t, all)
	return all
}

func (m members) has(key string) bool { return lo.HasKey(m, fold(key)) }

func (m members) names() []string {
	return slices.Sorted(slices.Values(lo.MapToSlice(m, func(_ string, field member) string { return field.name })))
}

func indirect(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// decodesItself reports whether a type has a JSON form of its own, as a duration has.
func decodesItself(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

// pathsTo lists the shallowest places below a struct that have a field called key.
func pathsTo(key string, root reflect.Type) []string {
	level := []member{{of: root}}
	for depth := 0; depth < 4; depth++ {
		var found []string
		var next []member
		for _, parent := range level {
			for folded, field := range membersOf(parent.of) {
				path, t := join(parent.name, field.name), indirect(field.of)
				if folded == fold(key) {
					found = append(found, path)
				}
				if t.Kind() == reflect.Slice {
					path, t = path+"[]", indirect(t.Elem())
				}
				if t.Kind() == reflect.Struct && !decodesItself(t) {
					next = append(next, member{path, t})
				}
			}
		}
		if found != nil {
			slices.Sort(found)
			return found
		}
		level = next
	}
	return nil
}

// join adds a key to a path. A key of absurd length is cut, since every child repeats it.
func join(path, key string) string { return strings.TrimPrefix(path+"."+clip(key), ".") }

func clip(text string) string {
	if len(text) > 100 {
		return strings.ToValidUTF8(text[:100], "") + "..."
	}
	return text
}
