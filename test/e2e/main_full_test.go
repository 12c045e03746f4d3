//go:build e2e && full

package e2e

import (
	"log"
	"testing"

	"slipway/test/lab"
)

// TestMain refuses a disk that would fill an hour into the run, and fail whichever tests were then running.
func TestMain(m *testing.M) {
	if err := lab.CheckRoom(15); err != nil {
		log.Fatal(err)
	}
	m.Run()
}
