package report

import (
	"fmt"
	"strings"

	"github.com/samber/lo"
)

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
