//go:build !killpoints

package host

// killPoint does nothing in a release build.
func killPoint(string, Change) {}
