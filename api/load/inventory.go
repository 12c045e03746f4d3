package load

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"slipway/api"
)

const inventoryShape = "write `nodes:`, and below it `- name: NAME` for each node"

// inventoryReader is stricter than the config loader, since a guess here would end up in a certificate.
type inventoryReader struct {
	*source
	inventory api.Inventory
	// hosts and providerIDs hold the entry that first claimed each value.
	hosts, providerIDs map[string]*node
}

// Inventory loads an inventory that problems will call name. It is nil if there is any problem.
func Inventory(name string, data []byte) (api.Inventory, api.Problems) {
	r := inventoryReader{source: &source{name: name}, inventory: api.Inventory{}, hosts: map[string]*node{}, providerIDs: map[string]*node{}}
	for _, root := range r.trees(data) {
		r.document(root)
	}
	if len(r.inventory) == 0 && r.problems == nil {
		r.fault(0, "", "the inventory lists no node", inventoryShape)
	}
	if r.problems != nil {
		return nil, r.sorted()
	}
	return r.inventory, nil
}

func (r inventoryReader) fault(line int, path, message, fix string) {
	r.report(api.Error, line, api.Field{Path: path}, message, fix)
}

func (r inventoryReader) document(root *node) {
	if root.shape != mapping {
		r.fault(root.line, "", "expected a mapping, not "+root.shape.String(), inventoryShape)
		return
	}
	if kind := root.get("kind"); kind != nil && kind.value() != "Inventory" {
		r.fault(kind.line, "kind", "this is not an Inventory", "check that it is the right file")
		return
	}
	if version := root.get("apiVersion"); version != nil && version.value() != api.InventoryVersion {
		r.fault(version.line, "apiVersion", "this slipway reads only "+api.InventoryVersion, "write that, or use a newer slipway")
		return
	}
	for i, item := range r.list(r.fields(root, "", "apiVersion", "kind", "nodes")["nodes"], "nodes", inventoryShape) {
		r.entry(item, fmt.Sprintf("nodes[%d]", i))
	}
}

// fields returns a mapping's values, and reports those that are unknown or repeated.
func (r inventoryReader) fields(parent *node, prefix string, known ...string) map[string]*node {
	found := map[string]*node{}
	for _, child := range parent.children {
		switch first := found[child.key]; {
		case first != nil:
			r.fault(child.line, prefix+child.key, fmt.Sprintf("the field is also at line %d", first.line), "remove one; each node starts with a dash")
		case slices.Contains(known, child.key):
			found[child.key] = child
		default:
			fix := "the fields here are " + strings.Join(known, ", ")
			if nearest := api.Nearest(child.key, known); nearest != "" {
				fix = "write " + nearest
			}
			r.fault(child.line, strings.TrimSuffix(prefix, "."), fmt.Sprintf("unknown field %.64q", child.key), fix)
		}
	}
	return found
}

func (r inventoryReader) list(value *node, path, fix string) []*node {
	if value != nil && value.shape != list && value.shape != null {
		r.fault(value.line, path, "expected a list, not "+value.shape.String(), fix)
	}
	return value.items()
}

func (r inventoryReader) entry(item *node, path string) {
	if item.shape != mapping {
		r.fault(item.line, path, "expected a mapping, not "+item.shape.String(), "write `- name: NAME`")
		return
	}
	fields := r.fields(item, path+".", "name", "providerID", "addresses")
	entry := api.InventoryEntry{Name: fields["name"].value(), Origin: api.Origin{File: r.name, Line: item.line}}
	switch {
	case entry.Name == "":
		r.fault(item.line, path, "the entry has no name", "write the Node's name")
	case len(validation.IsDNS1123Subdomain(entry.Name)) > 0:
		r.fault(fields["name"].line, path+".name", fmt.Sprintf("%.64q is not a Node name", entry.Name), "use lower-case letters, digits, dashes and dots")
	default:
		r.claim(r.hosts, entry.Name, item, fields["name"].line, path+".name")
	}
	if id := fields["providerID"]; id != nil {
		// An empty one is most often a template's variable that was not set, and would turn a check off.
		if entry.ProviderID = id.value(); entry.ProviderID == "" || strings.ContainsFunc(entry.ProviderID, api.BreaksFlag) {
			r.fault(id.line, path+".providerID", "expected one word with no quote or backslash", "write it like gce://project/zone/vm-8f3a, or remove the field")
		} else {
			r.claim(r.providerIDs, entry.ProviderID, item, id.line, path+".providerID")
		}
	}
	for i, value := range r.list(fields["addresses"], path+".addresses", "write it like [192.0.2.21, worker-1.example.com]") {
		at := fmt.Sprintf("%s.addresses[%d]", path, i)
		switch address, fix := inventoryHost(value.value()); {
		case fix != "":
			r.fault(value.line, at, fmt.Sprintf("%.64q is not one IP address or DNS name", value.value()), fix)
		case slices.Contains(entry.Addresses, address):
			r.fault(value.line, at, address+" is listed twice", "remove one")
		case r.claim(r.hosts, address, item, value.line, at):
			entry.Addresses = append(entry.Addresses, address)
		}
		if len(entry.Addresses) > maxAddresses {
			r.fault(value.line, at, fmt.Sprintf("the node has more than %d addresses", maxAddresses), "list only those on which its kubelet is called")
			break
		}
	}
	r.inventory[entry.Name] = entry
}

// maxAddresses keeps a certificate within what a TLS handshake carries.
const maxAddresses = 200

func (r inventoryReader) claim(claims map[string]*node, value string, by *node, line int, path string) bool {
	if first, taken := claims[value]; taken && first != by {
		r.fault(line, path, fmt.Sprintf("%s already belongs to the node at line %d", value, first.line), "give it to one node only")
		return false
	}
	claims[value] = by
	return true
}

// inventoryHost returns the one spelling of an address, or else how to fix it.
func inventoryHost(text string) (host, fix string) {
	endpoint, err := api.ParseEndpoint(text)
	if address, notIP := netip.ParseAddr(endpoint.Host); notIP == nil && endpoint.Port == 0 {
		return address.Unmap().String(), ""
	}
	switch {
	case strings.Contains(text, "*"):
		return "", "a certificate for a wildcard could pass for other machines, so write each name out"
	case err != nil || endpoint.Port != 0:
		return "", "write one for each entry, with no scheme, port or prefix length"
	case strings.Trim(endpoint.Host, "0123456789.") == "":
		return "", "write four numbers up to 255, with no leading zeros"
	}
	return endpoint.Host, ""
}
