package load

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const soundInventory = `nodes:
- name: worker-1
  providerID: gce://project/zone/vm-8f3a
  addresses: [192.0.2.21, Worker-1.Example.com., "2001:DB8:0::1", worker-1]
- name: worker-2
`

func TestInventoryAsPeopleSaveIt(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(soundInventory)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"plain":     soundInventory,
		"Windows":   "\ufeff" + strings.ReplaceAll(soundInventory, "\n", "\r\n"),
		"UTF-16":    wide,
		"indented":  "    " + strings.ReplaceAll(soundInventory, "\n", "\n    "),
		"versioned": "---\napiVersion: inventory.slipway/v1\nkind: Inventory\n" + soundInventory + "...\n",
		"two files": strings.Replace(soundInventory, "- name: worker-2", "---\nnodes:\n- name: worker-2", 1),
		"JSON": `{"nodes":[{"name":"worker-1","providerID":"gce:\/\/project\/zone\/vm-8f3a",
			"addresses":["::ffff:192.0.2.21","worker-1.example.com","[2001:db8::1]","worker-1"]},{"name":"worker-2"}]}`,
	} {
		inventory, problems := Inventory("nodes.yaml", []byte(text))
		entry, want := inventory["worker-1"], []string{"192.0.2.21", "worker-1.example.com", "2001:db8::1", "worker-1"}
		if problems != nil || len(inventory) != 2 || entry.ProviderID != "gce://project/zone/vm-8f3a" || !reflect.DeepEqual(entry.Hosts(), want) {
			t.Errorf("%s: got %v, %v", name, inventory, problems)
		}
	}
}

func TestInventoryFaults(t *testing.T) {
	for _, test := range []struct{ text, want string }{
		{"", "nodes.yaml: the inventory lists no node"},
		{"nodes: []", "lists no node"},
		{"- name: a", ":1: expected a mapping, not a list"},
		{"nodes: {name: a}", ":1: nodes: expected a list"},
		{"nodes: [a]", "nodes[0]: expected a mapping"},
		{"kind: ClusterConfiguration", "this is not an Inventory"},
		{"apiVersion: inventory.slipway/v2\nnodes: [{name: a}]", "reads only inventory.slipway/v1"},
		{"nodes:\n\t- name: a", ":2: the line is indented with a tab"},
		{"nodes:\n- addresses: [a]", ":2: nodes[0]: the entry has no name"},
		{"nodes:\n- name: Worker_1", `:2: nodes[0].name: "Worker_1" is not a Node name`},
		{"nodes:\n- name: a\n  providerId: x", `:3: nodes[0]: unknown field "providerId"; write providerID`},
		{"nodes:\n- name: a\n  name: b", ":3: nodes[0].name: the field is also at line 2"},
		{"nodes:\n- name: a\n  providerID:", ":3: nodes[0].providerID: expected one word"},
		{"nodes:\n- name: a\n  providerID: x --v=9", ":3: nodes[0].providerID: expected one word"},
		{"nodes:\n- name: a\n  addresses: 192.0.2.1", ":3: nodes[0].addresses: expected a list"},
		{"nodes:\n- name: a\n- name: a", ":3: nodes[1].name: a already belongs to the node at line 2"},
		{"nodes:\n- name: a\n---\nnodes:\n- name: a", ":5: nodes[0].name: a already belongs"},
		{"nodes:\n- {name: a, providerID: x}\n- {name: b, providerID: x}", ":3: nodes[1].providerID: x already belongs"},
		{"nodes:\n- {name: a, addresses: [192.0.2.1]}\n- {name: b, addresses: ['::ffff:192.0.2.1']}", ":3: nodes[1].addresses[0]: 192.0.2.1 already belongs"},
		{"nodes:\n- {name: a}\n- {name: b, addresses: [A.]}", ":3: nodes[1].addresses[0]: a already belongs"},
		{"nodes:\n- {name: a, addresses: [b, b]}", "b is listed twice"},
		{"nodes:\n- {name: a, addresses: ['*.example.com']}", "wildcard"},
		{"nodes:\n- {name: a, addresses: [192.0.2.0/24]}", "no scheme, port or prefix length"},
		{"nodes:\n- {name: a, addresses: ['192.0.2.1:10250']}", "no scheme, port or prefix length"},
		{"nodes:\n- {name: a, addresses: [[b]]}", "is not one IP address or DNS name"},
		{"nodes:\n- {name: a, addresses: [192.0.2.256]}", "four numbers up to 255"},
		{"nodes:\n- {name: a, addresses: [192.0.2.021]}", "no leading zeros"},
		{strings.Repeat("#", MaxSize+1), "larger than"},
		{"nodes: &loop [*loop]", "expand the file"},
	} {
		if inventory, problems := Inventory("nodes.yaml", []byte(test.text)); inventory != nil || !strings.Contains(problems.Error(), test.want) {
			t.Errorf("%.80q: want %q, got %v", test.text, test.want, problems)
		}
	}
}

func TestInventoryOfTheLargestCluster(t *testing.T) {
	text := []byte("nodes:\n")
	for i := range 5000 {
		text = fmt.Appendf(text, "- name: worker-%d\n  providerID: gce://project/zone/vm-%[1]d\n  addresses: [10.0.%d.%d, worker-%[1]d.example.com]\n", i, i/256, i%256)
	}
	if inventory, problems := Inventory("nodes.yaml", text); len(inventory) != 5000 {
		t.Errorf("got %d nodes, and %v", len(inventory), problems)
	}
}
