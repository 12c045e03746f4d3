package api

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/samber/lo"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"
)

// Document is a component's configuration as one JSON object. It is not decoded into a
// struct and back, so fields that this build has never heard of stay intact.
type Document []byte

// ParseDocument reads one YAML or JSON object.
func ParseDocument(text []byte) (Document, error) {
	data, err := yaml.YAMLToJSON(text)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil || fields == nil {
		return nil, fmt.Errorf("expected a YAML mapping")
	}
	return data, nil
}

// With returns d with top's fields laid over it, as a JSON merge patch. Either may be nil.
func (d Document) With(top Document) (Document, error) {
	switch {
	case top == nil:
		return d, nil
	case d == nil:
		return top, nil
	}
	return jsonpatch.MergePatch(d, top)
}

// Set returns d with value in the field at a dotted path.
func Set[T string | bool | []string](d Document, path string, value T) Document {
	// Neither step can fail for such a value and a JSON object.
	top, _ := json.Marshal(value)
	for _, name := range slices.Backward(strings.Split(path, ".")) {
		top = fmt.Appendf(nil, "{%q:%s}", name, top)
	}
	merged, _ := d.With(top)
	return merged
}

// Default is Set for a text field that is absent or empty.
func (d Document) Default(path, value string) Document {
	if present := d.Fields()[path]; value == "" || present != "" && present != `""` {
		return d
	}
	return Set(d, path, value)
}

// Only returns the top-level fields in which those paths of Fields lie.
func (d Document) Only(paths []string) Document {
	// Neither step can fail for a JSON object.
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(d, &fields)
	kept, _ := json.Marshal(lo.PickByKeys(fields, lo.Map(paths, func(path string, _ int) string { return strings.SplitN(path, ".", 2)[0] })))
	return kept
}

// MarshalJSON returns the document as it is.
func (d Document) MarshalJSON() ([]byte, error) { return json.RawMessage(d).MarshalJSON() }

// YAML renders the document with sorted keys. JSON is always valid YAML.
func (d Document) YAML() []byte {
	text, _ := yaml.JSONToYAML(d)
	return text
}

// AsKubelet is a read-only typed view. Fields that are absent are zero, not defaulted.
func (d Document) AsKubelet() (*kubelet.KubeletConfiguration, error) {
	return decode[kubelet.KubeletConfiguration](d, KubeletKind)
}

// AsProxy is a read-only typed view. Fields that are absent are zero, not defaulted.
func (d Document) AsProxy() (*kubeproxy.KubeProxyConfiguration, error) {
	return decode[kubeproxy.KubeProxyConfiguration](d, ProxyKind)
}

func decode[T kubelet.KubeletConfiguration | kubeproxy.KubeProxyConfiguration](d Document, kind Kind) (*T, error) {
	view := new(T)
	if d == nil {
		return view, nil
	}
	if err := json.Unmarshal(d, view); err != nil {
		return nil, fmt.Errorf("reading the %s: %w", kind, err)
	}
	return view, nil
}

// Fields flattens the document into the JSON text of each value, by its dotted path.
// Nulls and empty objects, which say nothing, are left out.
func (d Document) Fields() map[string]string {
	var object map[string]json.RawMessage
	if json.Unmarshal(d, &object) != nil {
		return map[string]string{"": string(d)}
	}
	fields := map[string]string{}
	for name, value := range object {
		for path, text := range Document(value).Fields() {
			fields[strings.TrimSuffix(name+"."+path, ".")] = text
		}
	}
	return fields
}
