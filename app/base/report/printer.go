// Package report is how slipway speaks: progress on standard output, warnings and
// errors on standard error, and a live line on a terminal.
package report

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/samber/lo"
	"golang.org/x/term"
)

// Printer owns the two streams. It is safe for concurrent use.
type Printer struct {
	// Verbose shows the lines of Debugf. It is set before the first line.
	Verbose bool

	stdout, stderr io.Writer
	// terminal is the descriptor of stderr, or -1 if no live line may be drawn.
	terminal int
	color    bool
	// brief leaves out the lines of Detailf.
	brief bool

	mutex sync.Mutex

	waits []*Wait
	board *Board
	// drawn is the number of live lines on the terminal.
	drawn int
}

// NewPrinter draws a live line only if stderr is a terminal, and honours NO_COLOR.
func NewPrinter(stdout, stderr io.Writer) *Printer {
	p := &Printer{stdout: stdout, stderr: stderr, terminal: -1}
	if file, isFile := stderr.(*os.File); isFile && IsTerminal(file) && os.Getenv("TERM") != "dumb" {
		p.terminal = int(file.Fd())
		p.color = os.Getenv("NO_COLOR") == ""
	}
	return p
}

// IsTerminal reports whether a person reads what is written there.
func IsTerminal(stream io.Writer) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// Shorten leaves the details out if progress goes to a terminal and -v was not given.
// A pipe or a file keeps every line, since scripts read them. It is called before the first line.
func (p *Printer) Shorten() { p.brief = !p.Verbose && IsTerminal(p.stdout) }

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

func (p *Printer) paint(code, text string) string {
	return lo.Ternary(p.color, "\x1b["+code+"m"+text+"\x1b[0m", text)
}

// Log prints the lines of one phase. It is safe for concurrent use.
type Log struct {
	printer *Printer
	phase   string
	held    bool
	quiet   bool
	muted   bool
	backlog []line
	// heading prints the line that stands for the details. It is nil where there is none.
	heading func(*Log)
}

type line struct {
	text     string
	toStderr bool
}

// Log returns a log whose lines start with [phase].
func (p *Printer) Log(phase string) *Log { return &Log{printer: p, phase: phase} }

// Named returns a log for another phase on the same streams.
func (l *Log) Named(phase string) *Log { return &Log{printer: l.printer, phase: phase, muted: l.muted} }

// Held returns a log for another phase that keeps its lines back until Release,
// so that phases which overlap still read as a serial run.
func (l *Log) Held(phase string) *Log {
	return &Log{printer: l.printer, phase: phase, held: true, muted: l.muted}
}

// Heading has short output print text in the place of the first detail of any of the logs. It is called before their first line.
func Heading(text string, logs ...*Log) {
	var first sync.Once
	for _, each := range logs {
		each.heading = func(l *Log) { first.Do(func() { l.Infof("%s", text) }) }
	}
}

// Quiet returns a log for the same phase whose progress is only shown with -v.
func (l *Log) Quiet() *Log {
	return &Log{printer: l.printer, phase: l.phase, quiet: true, muted: l.muted}
}

// Muted returns a log that prints nothing but its long waits.
func (l *Log) Muted() *Log { return &Log{printer: l.printer, phase: l.phase, muted: true} }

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

// Detailf prints one line of progress that short output leaves out.
func (l *Log) Detailf(format string, args ...any) {
	switch {
	case !l.printer.brief:
		l.Infof(format, args...)
	case l.heading != nil:
		l.heading(l)
	}
}

// Brieflyf prints one line of progress that only short output has.
func (l *Log) Brieflyf(format string, args ...any) {
	if l.printer.brief {
		l.Infof(format, args...)
	}
}

// IsShort reports whether the details are left out.
func (l *Log) IsShort() bool { return l.printer.brief }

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

func (l *Log) prefix() string { return lo.Ternary(l.phase == "", "", "["+l.phase+"] ") }

func (l *Log) write(next line) {
	if l.muted {
		return
	}
	l.printer.mutex.Lock()
	defer l.printer.mutex.Unlock()
	if l.held {
		l.backlog = append(l.backlog, next)
		return
	}
	l.printer.emit(next)
}

func terminated(text string) string { return strings.TrimSuffix(text, "\n") + "\n" }
