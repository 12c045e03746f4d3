//go:build e2e && !full

package e2e

// testedVersions leaves out two of those that may have to be compiled, which takes minutes each.
var testedVersions = []string{"1.31.4", "1.32.3", "1.33.4", "1.34.3", "1.37.2"}
