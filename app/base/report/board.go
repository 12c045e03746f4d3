package report

import (
	"io"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"golang.org/x/term"
)

// Board is one live line for each of several machines. It takes the place of the printer's single one, and shows only on a terminal.
type Board struct {
	printer *Printer
	names   []string
	// The printer's mutex guards these.
	text map[string]string
	busy map[string]bool
}

// Board begins one, which the caller ends.
func (l *Log) Board(names []string) *Board {
	p := l.printer
	b := &Board{printer: p, names: names, text: map[string]string{}, busy: map[string]bool{}}
	if p.terminal >= 0 {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.board = b
		go func() {
			for b.draw() {
				time.Sleep(liveInterval)
			}
		}()
	}
	return b
}

// Set replaces a machine's line. On a terminal that is too small for all, those that are busy are shown first.
func (b *Board) Set(name, text string, busy bool) {
	b.printer.mutex.Lock()
	defer b.printer.mutex.Unlock()
	b.text[name], b.busy[name] = strings.Join(strings.Fields(Redact(text)), " "), busy
}

// End removes the lines.
func (b *Board) End() {
	b.printer.mutex.Lock()
	defer b.printer.mutex.Unlock()
	b.printer.board = nil
	b.printer.erase()
}

func (b *Board) draw() (lasts bool) {
	p := b.printer
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.board != b {
		return false
	}
	width, height, err := term.GetSize(p.terminal)
	if err != nil || width < 2 || height < 2 {
		width, height = 80, 24
	}
	lines := b.lines(width, height)
	p.erase()
	_, _ = io.WriteString(p.stderr, p.paint("2", strings.Join(lines, "\n")))
	p.drawn = len(lines)
	return true
}

// lines never wrap or scroll, since they could not be erased then.
func (b *Board) lines(width, height int) []string {
	names := b.names
	if len(names) >= height {
		busy, idle := lo.FilterReject(names, func(name string, _ int) bool { return b.busy[name] })
		names = slices.Concat(busy, idle)[:height-1]
	}
	longest := lo.Max(lo.Map(names, func(name string, _ int) int { return len(name) }))
	return lo.Map(names, func(name string, _ int) string {
		return lo.Substring(name+strings.Repeat(" ", longest-len(name)+2)+b.text[name], 0, uint(width-1))
	})
}
