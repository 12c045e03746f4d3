package cmd

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"

	"slipway/api"
	"slipway/api/load"
	"slipway/app/base/report"
)

const inventoryUsage = "The file that lists each node's name, provider ID and addresses, or - for standard input"

// inventoryFile is an inventory that may be edited while a command runs.
type inventoryFile struct {
	path string
	// inventory is what data, the last valid content, says.
	data      []byte
	inventory api.Inventory
}

// load returns what the file says now. A pipe is read only once.
func (f *inventoryFile) load() (api.Inventory, error) {
	if info, err := os.Stat(f.path); f.inventory != nil && (f.path == "-" || f.path == "/dev/stdin" || err == nil && !info.Mode().IsRegular()) {
		return f.inventory, nil
	}
	data, problems := load.Read(f.path)
	if problems != nil {
		return nil, problems
	}
	if f.inventory == nil || !bytes.Equal(data, f.data) {
		inventory, problems := load.Inventory(f.path, data)
		if problems != nil {
			return nil, problems
		}
		f.data, f.inventory = data, inventory
	}
	return f.inventory, nil
}

func (f *inventoryFile) entry(name string) (api.InventoryEntry, error) {
	inventory, err := f.load()
	entry, listed := inventory[name]
	if err != nil || listed {
		return entry, err
	}
	err = fmt.Errorf("%s lists no node called %q", f.path, name)
	if nearest := api.Nearest(name, slices.Sorted(maps.Keys(inventory))); nearest != "" {
		return entry, report.WithFix(err, "add an entry for it, or write %s", nearest)
	}
	return entry, report.WithFix(err, "add an entry for it")
}
