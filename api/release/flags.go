package release

import (
	"embed"
	"strings"
)

//go:embed flags
var flagLists embed.FS

// Flags lists the flags that a component's help shows in any version from 1.31 to 1.37. Later
// versions have more, so the list can suggest a spelling but cannot prove a flag wrong.
func Flags(component Component) []string {
	// A component with no list has no known flags.
	list, _ := flagLists.ReadFile("flags/" + string(component) + ".txt")
	return strings.Fields(string(list))
}
