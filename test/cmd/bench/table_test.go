package main

import (
	"strings"
	"testing"
)

func TestTable(t *testing.T) {
	all := figures{}
	for _, value := range []float64{9, 4, 5} {
		all.add(initRow, slipway, value)
		all.add(rerunRow, slipway, value/10)
	}
	for _, value := range []float64{12, 8} {
		all.add(initRow, kubeadm, value)
	}
	all.add(certsRow, kubeadm, 2)
	want := []string{
		"| `init` | 5.0 s (4.0 to 9.0) | 10.0 s (8.0 to 12.0) | 0.50 | 2 |",
		"| " + certsRow.name + " |  | 2.0 s |  | 1 |",
		"| " + rerunRow.name + " | 0.50 s (0.40 to 0.90) | 2.0 s | 0.25 | 1 |",
	}
	if got := all.table(); !strings.HasSuffix(got, "---|\n"+strings.Join(want, "\n")+"\n") {
		t.Errorf("got\n%s", got)
	}
}
