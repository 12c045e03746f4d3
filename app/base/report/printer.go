// Package report is how slipway speaks: progress on standard output, warnings and
// errors on standard error, and a live line on a terminal.
package report

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	"golang.org/x/term"
)

const (
	// liveAfter keeps the live line from flickering during short waits.
	liveAfter    = 500 * time.Millisecond
	liveInterval = 100 * time.Millisecond
	eraseLine    = "\r\x1b[K"
)

// Printer owns the two streams. It is safe for concurrent use.
type Printer struct {
	// Verbose shows the lines of Debugf. It is set before the first line.
	Verbose bool

	stdout, stderr io.Writer
	// terminal is the descriptor of stderr, or -1 if no live line may be drawn.
	terminal int
	color    bool

	mutex sync.Mutex

	waits []*pending
	drawn bool
}

type pending struct {
	what  string
	since time.Time
}

// NewPrinter draws a live line only if stderr is a terminal, and honours NO_COLOR.
func NewPrinter(stdout, stderr io.Writer) *Printer {
	p := &Printer{stdout: stdout, stderr: stderr, terminal: -1}
	if file, isFile := stderr.(*os.File); isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		p.terminal = int(file.Fd())
		p.color = os.Getenv("NO_COLOR") == ""
	}
	return p
}

// Discard returns a log that prints nothing.
func Discard() *Log { return NewPrinter(io.Discard, io.Discard).Log("") }

// KeepStdoutClean sends progress to stderr, for commands whose stdout is read by programs.
func (p *Printer) KeepStdoutClean() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.stdout = p.stderr
}

// emit needs the mutex.
func (p *Printer) emit(l line) {
	p.erase()

	// A closed pipe must not stop a change halfway.
	_, _ = io.WriteString(lo.Ternary(l.toStderr, p.stderr, p.stdout), l.text)
}

func (p *Printer) erase() {
	if p.drawn {
		_, _ = io.WriteString(p.stderr, eraseLine)
		p.drawn = false
	}
}

func (p *Printer) paint(code, text string) string {
	return lo.Ternary(p.color, "\x1b["+code+"m"+text+"\x1b[0m", text)
}

func (p *Printer) await(what string) (done func()) {
	if p.terminal < 0 {
		return func() {}
	}
	wait := &pending{what: what, since: time.Now()}
	p.mutex.Lock()
	p.waits = append(p.waits, wait)
	p.mutex.Unlock()
	go func() {
		for time.Sleep(liveAfter); p.draw(wait); {
			time.Sleep(liveInterval)
		}
	}()
	return func() {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.waits = slices.DeleteFunc(p.waits, func(other *pending) bool { return other == wait })
		p.erase()
	}
}

// draw shows wait if it is the oldest, and reports whether it is still pending.
func (p *Printer) draw(wait *pending) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	position := slices.Index(p.waits, wait)
	if position == 0 {
		text := fmt.Sprintf("%.0fs waiting for %s", time.Since(wait.since).Seconds(), wait.what)
		if width, _, err := term.GetSize(p.terminal); err == nil && width > 1 && len(text) >= width {
			text = text[:width-1]
		}
		_, _ = io.WriteString(p.stderr, eraseLine+p.paint("2", text))
		p.drawn = true
	}
	return position >= 0
}

// Log prints the lines of one phase. It is safe for concurrent use.
type Log struct {
	printer *Printer
	phase   string
	held    bool
	quiet   bool
	backlog []line
}

type line struct {
	text     string
	toStderr bool
}

// Log returns a log whose lines start with [phase].
func (p *Printer) Log(phase string) *Log { return &Log{printer: p, phase: phase} }

// Named returns a log for another phase on the same streams.
func (l *Log) Named(phase string) *Log { return l.printer.Log(phase) }

// Held returns a log for another phase that keeps its lines back until Release,
// so that phases which overlap still read as a serial run.
func (l *Log) Held(phase string) *Log { return &Log{printer: l.printer, phase: phase, held: true} }

// Quiet returns a log for the same phase whose progress is only shown with -v.
func (l *Log) Quiet() *Log { return &Log{printer: l.printer, phase: l.phase, quiet: true} }

// Release prints the lines that were held, and all later ones at once.
func (l *Log) Release() {
	l.printer.mutex.Lock()
	defer l.printer.mutex.Unlock()
	for _, held := range l.backlog {
		l.printer.emit(held)
	}
	l.held, l.backlog = false, nil
}

// Phase is the name in front of each line.
func (l *Log) Phase() string { return l.phase }

// Infof prints one line of progress.
func (l *Log) Infof(format string, args ...any) {
	if l.quiet {
		l.Debugf(format, args...)
		return
	}
	l.write(line{text: l.prefix() + Redact(fmt.Sprintf(format, args...)) + "\n"})
}

// Warnf prints one warning.
func (l *Log) Warnf(format string, args ...any) {
	text := l.prefix() + l.printer.paint("33", "WARNING:") + " " + Redact(fmt.Sprintf(format, args...)) + "\n"
	l.write(line{text: text, toStderr: true})
}

// Debugf prints one line if -v was given.
func (l *Log) Debugf(format string, args ...any) {
	if l.printer.Verbose {
		l.write(line{text: l.prefix() + Redact(fmt.Sprintf(format, args...)) + "\n", toStderr: true})
	}
}

// Print puts text among the progress lines as it is. It is the only way to show a secret.
func (l *Log) Print(text string) { l.write(line{text: terminated(text)}) }

// PrintWarning puts text on stderr with no prefix, for warnings whose form callers parse.
func (l *Log) PrintWarning(text string) {
	l.write(line{text: terminated(Redact(text)), toStderr: true})
}

// Awaiting shows what is awaited on a terminal until done is called.
func (l *Log) Awaiting(what string) (done func()) { return l.printer.await(what) }

func (l *Log) prefix() string { return lo.Ternary(l.phase == "", "", "["+l.phase+"] ") }

func (l *Log) write(next line) {
	l.printer.mutex.Lock()
	defer l.printer.mutex.Unlock()
	if l.held {
		l.backlog = append(l.backlog, next)
		return
	}
	l.printer.emit(next)
}

func terminated(text string) string { return strings.TrimSuffix(text, "\n") + "\n" }
