package api

import "slices"

// InventoryVersion is the apiVersion of an inventory, which a file may leave out.
const InventoryVersion = "inventory.slipway/v1"

// Inventory is the operator's own statement of who is who, by Node name.
type Inventory map[string]InventoryEntry

// InventoryEntry is one machine. No other entry has its name, its provider ID or one of its addresses.
type InventoryEntry struct {
	Name, ProviderID string
	// Addresses holds IP addresses and DNS names, each as ParseEndpoint spells it.
	Addresses []string
	Origin    Origin
}

// Hosts lists everything that a serving certificate of the machine may be valid for.
func (e InventoryEntry) Hosts() []string {
	if slices.Contains(e.Addresses, e.Name) {
		return e.Addresses
	}
	return append([]string{e.Name}, e.Addresses...)
}
