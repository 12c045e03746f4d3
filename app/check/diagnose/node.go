package diagnose

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/check/health"
	"slipway/app/client/cri"
)

const (
	journalLines = 3000
	// pingTime is short so that a runtime which hangs does not keep the kubelet from being looked at.
	pingTime = 5 * time.Second
)

// source is all that a watcher can ask. Tests answer from a script, with a clock of their own.
type source interface {
	now() time.Time
	ping(ctx context.Context) error
	Service(ctx context.Context, name string) (host.Service, error)
	journal(ctx context.Context, unit string, since time.Time) []entry
	Containers(ctx context.Context, component release.Component) ([]cri.Container, error)
	healthy(ctx context.Context, component release.Component) bool
	log(container cri.Container) []string
	ModTime(path string) time.Time
}

// entry is one line of a unit's journal.
type entry struct {
	time time.Time
	text string
	// bySystemd marks what systemd says about the unit, rather than what the unit prints.
	bySystemd bool
}

// node is the real source.
type node struct {
	*host.Host
	*cri.Runtime
}

func (node) now() time.Time { return time.Now() }

func (n node) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTime)
	defer cancel()
	return n.Ping(ctx)
}

// healthy is true of a component that has no probe.
func (n node) healthy(ctx context.Context, component release.Component) bool {
	probe, err := health.For(n.Host, component)
	return err != nil || probe.URL == "" || probe.Check(ctx) == nil
}

// journal is empty on a machine that keeps none.
func (n node) journal(ctx context.Context, unit string, since time.Time) []entry {
	output, _ := n.Output(ctx, "journalctl", slices.Concat([]string{
		fmt.Sprintf("--since=@%d", max(since.Unix(), 0)), fmt.Sprintf("--lines=%d", journalLines),
		"--output=json", "--output-fields=MESSAGE,SYSLOG_IDENTIFIER", "--all", "--no-pager", "--quiet",
	}, host.JournalOf(unit))...)
	return parseJournal(output, since)
}

func parseJournal(output string, since time.Time) []entry {
	var entries []entry
	for line := range strings.Lines(output) {
		var record struct {
			Micros     string `json:"__REALTIME_TIMESTAMP"`
			Message    string `json:"MESSAGE"`
			Identifier string `json:"SYSLOG_IDENTIFIER"`
		}
		// A message that is not text is a list of numbers, and is passed over.
		if json.Unmarshal([]byte(line), &record) != nil {
			continue
		}
		micros, _ := strconv.ParseInt(record.Micros, 10, 64)
		if at := time.UnixMicro(micros); !at.Before(since) {
			entries = append(entries, entry{time: at, text: record.Message, bySystemd: record.Identifier == "systemd"})
		}
	}
	return entries
}

func (n node) log(container cri.Container) []string {
	data, _ := n.ReadFile(container.LogPath)
	return ParseContainerLog(string(data))
}

// ParseContainerLog reads CRI's format, "time stream F|P text", and Docker's JSON.
func ParseContainerLog(data string) []string {
	var lines []string
	var partial string
	for line := range strings.Lines(data) {
		var docker struct{ Log string }
		if strings.HasPrefix(line, "{") && json.Unmarshal([]byte(line), &docker) == nil {
			lines = append(lines, strings.TrimSuffix(docker.Log, "\n"))
		} else if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 4); len(fields) == 4 {
			if partial += fields[3]; fields[2] != "P" {
				lines, partial = append(lines, partial), ""
			}
		}
	}
	if partial != "" {
		lines = append(lines, partial)
	}
	return lines
}
