package report

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"
)

const (
	// liveAfter keeps the live line from flickering during short waits.
	liveAfter    = 500 * time.Millisecond
	liveInterval = 100 * time.Millisecond
	eraseLine    = "\r\x1b[K"
	eraseAbove   = "\x1b[A\x1b[K"
	// A wait is first reported after remindAfter, and then at each remindInterval. Short output leaves the first report to the live line.
	remindAfter    = 5 * time.Second
	remindInterval = 30 * time.Second
)

// Wait is something that takes time. While it lasts, standard error says so now and then, and a terminal shows it on the live line.
type Wait struct {
	log   *Log
	doing string
	since time.Time
	// The printer's mutex guards these.
	seen     string
	progress string
	reminder *time.Timer
}

// Waiting begins a Wait. doing completes the phrase "still ...", as "waiting for etcd" does.
func (l *Log) Waiting(doing string) *Wait {
	p, w := l.printer, &Wait{log: l, doing: Redact(doing), since: time.Now()}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	first := remindAfter
	if p.brief && p.terminal >= 0 {
		first = remindInterval
	}
	p.waits, w.reminder = append(p.waits, w), time.AfterFunc(first, w.remind)
	if p.terminal >= 0 {
		go func() {
			for time.Sleep(liveAfter); p.draw(w); {
				time.Sleep(liveInterval)
			}
		}()
	}
	return w
}

// Saw notes why the wait goes on.
func (w *Wait) Saw(reason error) {
	w.log.printer.mutex.Lock()
	defer w.log.printer.mutex.Unlock()
	w.seen = reason.Error()
}

// Progress says how far the work has come. It also shows on the live line.
func (w *Wait) Progress(text string) {
	w.log.printer.mutex.Lock()
	defer w.log.printer.mutex.Unlock()
	w.seen, w.progress = text, text
}

// End ends the wait.
func (w *Wait) End() {
	p := w.log.printer
	p.mutex.Lock()
	defer p.mutex.Unlock()
	w.reminder.Stop()
	p.waits = slices.DeleteFunc(p.waits, func(other *Wait) bool { return other == w })
	p.erase()
}

// remind does not hold its line back, even for a phase that does.
func (w *Wait) remind() {
	p := w.log.printer
	p.mutex.Lock()
	defer p.mutex.Unlock()
	position := slices.Index(p.waits, w)
	if position < 0 || p.board != nil {
		return
	}
	// A later wait is mostly a part of this one, and knows more.
	knowsMore := func(later *Wait) bool { return later.seen != "" && time.Since(later.since) > remindAfter-time.Second }
	if w.seen == "" && slices.ContainsFunc(p.waits[position+1:], knowsMore) {
		w.reminder.Reset(remindAfter)
		return
	}
	w.reminder.Reset(remindInterval)
	text := fmt.Sprintf("%sAfter %.0fs, still %s", w.log.prefix(), time.Since(w.since).Seconds(), w.doing)
	if w.seen != "" {
		text += "; last seen: " + strings.Join(strings.Fields(Redact(w.seen)), " ")
	}
	p.emit(line{text: text + "\n", toStderr: true})
}

var reminder = regexp.MustCompile(`After \d+s, still (.*)`)

// WithoutDuration turns the reminder of another process's Wait into a reason for one of this process. Any other line stays as it is.
func WithoutDuration(line string) string {
	if found := reminder.FindStringSubmatch(line); found != nil {
		return strings.Replace(found[1], "; last seen: ", ": ", 1)
	}
	return line
}

// draw shows w if it is the oldest, and reports whether it still lasts.
func (p *Printer) draw(w *Wait) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	position := slices.Index(p.waits, w)
	if position == 0 && p.board == nil {
		text := fmt.Sprintf("%.0fs %s", time.Since(w.since).Seconds(), w.doing)
		if i := slices.IndexFunc(p.waits, func(each *Wait) bool { return each.progress != "" }); i >= 0 {
			text = fmt.Sprintf("%.0fs %s: %s", time.Since(w.since).Seconds(), p.waits[i].doing, p.waits[i].progress)
		}
		if width, _, err := term.GetSize(p.terminal); err == nil && width > 1 && len(text) >= width {
			text = text[:width-1]
		}
		_, _ = io.WriteString(p.stderr, eraseLine+p.paint("2", text))
		p.drawn = 1
	}
	return position >= 0
}

func (p *Printer) erase() {
	if p.drawn > 0 {
		_, _ = io.WriteString(p.stderr, eraseLine+strings.Repeat(eraseAbove, p.drawn-1))
		p.drawn = 0
	}
}
