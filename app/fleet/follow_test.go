package fleet

import (
	"io"
	"os"
	"strings"
	"testing"

	"slipway/app/base/report"
)

func TestOnlyATerminalGetsAWarningOfManyHostsSummedUp(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	for stdout, want := range map[io.Writer]string{
		terminal:   "[c] swap\n[b] disk\n[a, b] swap\n",
		io.Discard: "[c] swap\n[b] swap\n[b] disk\n[a] swap\n[b] swap\n",
	} {
		var stderr strings.Builder
		printer := report.NewPrinter(stdout, &stderr)
		printer.Shorten()
		var given warnings
		for _, each := range [][2]string{{"c", "swap"}, {"b", "swap"}, {"b", "disk"}, {"a", "swap"}, {"b", "swap"}} {
			given.pass(printer.Log(each[0]), each[1])
		}
		given.sumUp(printer.Log("apply"))
		given.sumUp(printer.Log("apply"))
		if stderr.String() != want {
			t.Errorf("got %q, want %q", &stderr, want)
		}
	}
}
