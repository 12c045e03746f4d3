package main

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"slipway/api"
	"slipway/api/load"
	"slipway/internal/fixture"
)

const schemaPath = "../../docs/cluster.schema.json"

func oneOf[T ~string](values ...T) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "string"}
	for _, value := range values {
		schema.Enum = append(schema.Enum, string(value))
	}
	return schema
}

// clusterSchema passes a document of another kind, since an editor applies one schema to all in a file.
func clusterSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	cluster, err := jsonschema.For[api.Fleet](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[api.Role]():           oneOf(api.ControlPlane, api.Worker),
		reflect.TypeFor[api.State]():          oneOf(api.Present, api.Absent),
		reflect.TypeFor[corev1.TaintEffect](): oneOf(corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute),
		reflect.TypeFor[metav1.Duration]():    {Type: "string"},
		reflect.TypeFor[metav1.Time]():        {Type: "string"},
	}})
	fixture.Must(t, err)
	cluster.Properties["apiVersion"], cluster.Properties["kind"] = oneOf(api.FleetVersion), oneOf(api.FleetKind)
	cluster.Properties["podNetwork"].Enum = oneOf(api.Flannel).Enum
	return &jsonschema.Schema{
		Schema: "http://json-schema.org/draft-07/schema#", Title: "A cluster file for slipway apply",
		If: &jsonschema.Schema{Properties: map[string]*jsonschema.Schema{"kind": oneOf(api.FleetKind)}}, Then: cluster,
	}
}

func TestSchemaIsFresh(t *testing.T) {
	want, err := json.MarshalIndent(clusterSchema(t), "", "  ")
	fixture.Must(t, err)
	if want = append(want, '\n'); *update {
		fixture.Must(t, os.WriteFile(schemaPath, want, 0o644))
	}
	if got, err := os.ReadFile(schemaPath); err != nil || string(got) != string(want) {
		t.Errorf("run `make docs` (%v)", err)
	}
}

func TestSchemaAndLoaderAgreeOnTheManualsFiles(t *testing.T) {
	schema, err := clusterSchema(t).Resolve(nil)
	fixture.Must(t, err)
	page, err := os.ReadFile("../../docs/apply.md")
	fixture.Must(t, err)
	accepts := func(file string) (bySchema, byLoader bool) {
		bySchema = true
		for text := range strings.SplitSeq(file, "\n---\n") {
			var document map[string]any
			fixture.Must(t, yaml.Unmarshal([]byte(text), &document))
			bySchema = bySchema && schema.Validate(document) == nil
		}
		_, _, problems := load.Fleet("cluster.yaml", []byte(file))
		return bySchema, problems == nil
	}
	examples := strings.Split(string(page), "```yaml\n")[1:]
	if len(examples) == 0 {
		t.Fatal("the page has no example")
	}
	for _, example := range examples {
		file, _, _ := strings.Cut(example, "```")
		if bySchema, byLoader := accepts(file); !bySchema || !byLoader {
			t.Errorf("accepted by the schema: %t, by the loader: %t\n%s", bySchema, byLoader, file)
		}
		if bySchema, byLoader := accepts(strings.Replace(file, "role:", "stat: absent, role:", 1)); bySchema || byLoader {
			t.Errorf("a misspelt field is accepted by the schema: %t, by the loader: %t", bySchema, byLoader)
		}
	}
}
