//go:build e2e && full

package e2e

import "slipway/test/lab"

var testedVersions = lab.Versions()
