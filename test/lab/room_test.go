package lab

import (
	"strings"
	"testing"
)

func TestRoomCountsFromTheKubeletsThreshold(t *testing.T) {
	if err := checkRoom("/cache", 200e9, 45e9, 15e9); err != nil {
		t.Errorf("15 GB above 15%% of the disk is refused: %v", err)
	}
	err := checkRoom("/cache", 200e9, 44e9, 15e9)
	if err == nil || !strings.Contains(err.Error(), "/cache has 44.0 GB available and needs 45.0") {
		t.Errorf("14 GB above 15%% of the disk: %v", err)
	}
}
