package report

import (
	"slices"
	"testing"
)

func TestABoardFitsItsTerminal(t *testing.T) {
	board := Discard().Board([]string{"a", "bb", "c"})
	board.Set("a", "done", false)
	board.Set("c", "joining with abcdef.0123456789abcdef\nnow", true)
	if got := board.lines(80, 24); !slices.Equal(got, []string{"a   done", "bb  ", "c   joining with abcdef.[hidden] now"}) {
		t.Errorf("got %q", got)
	}
	if got := board.lines(8, 3); !slices.Equal(got, []string{"c  join", "a  done"}) {
		t.Errorf("on a small one, got %q", got)
	}
}
