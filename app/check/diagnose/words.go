package diagnose

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"slipway/app/base/report"
)

const (
	maxQuotedLines  = 3
	maxQuotedLength = 700
	// finalStretch is how near the end of a log an error must be to count as the reason for the end.
	finalStretch = 10
)

type level int

const (
	// plain text comes from no logger: a flag parser's, the Go runtime's, or the rest of a line above.
	plain level = iota
	info
	warning
	failure
	fatal
)

type logLine struct {
	level level
	text  string
}

var (
	klogHeader  = regexp.MustCompile(`^([IWEF])\d{4} \d\d:\d\d:\d\d\.\d+ +\d+ \S+:\d+\] `)
	logfmtLevel = regexp.MustCompile(`^time="[^"]*" level=(\w+) `)
	// lastGasp is how cobra, Go's flag package and Go's runtime begin their reason for exiting.
	lastGasp    = regexp.MustCompile(`^(Error: |panic: |fatal error: |flag provided but not defined|flag needs an argument|invalid (boolean )?value )`)
	deprecation = regexp.MustCompile(`^Flag --\S+ has been deprecated`)

	levels = map[string]level{
		"I": info, "debug": info, "info": info, "W": warning, "warn": warning, "warning": warning,
		"E": failure, "error": failure, "F": fatal, "fatal": fatal, "panic": fatal, "dpanic": fatal,
	}
)

// parseLine tells a line's level, and strips the time, process and stack that surround its words.
func parseLine(text string) logLine {
	line := logLine{plain, text}
	if header := cmp.Or(klogHeader.FindString(text), logfmtLevel.FindString(text)); header != "" {
		name := header[:1]
		if match := logfmtLevel.FindStringSubmatch(header); match != nil {
			name = match[1]
		}
		line = logLine{cmp.Or(levels[name], info), text[len(header):]}
	} else if structured, isJSON := parseJSONLine(text); isJSON {
		line = structured
	} else if deprecation.MatchString(text) {
		line.level = info
	} else if lastGasp.MatchString(text) {
		line.level = fatal
	}
	if line.level == failure && strings.HasPrefix(strings.TrimPrefix(line.text, `"`), "command failed") {
		line.level = fatal
	}
	return line
}

// parseJSONLine reads zap's format, and that of Kubernetes, in which only errors lack a verbosity.
func parseJSONLine(text string) (logLine, bool) {
	var record struct {
		Level, Msg, Error, Err string
		V                      *int
	}
	if !strings.HasPrefix(text, "{") || json.Unmarshal([]byte(text), &record) != nil || record.Msg == "" {
		return logLine{}, false
	}
	line := logLine{cmp.Or(levels[record.Level], info), record.Msg}
	if record.Level == "" && record.V == nil {
		line.level = failure
	}
	if reason := cmp.Or(record.Error, record.Err); reason != "" {
		line.text += ": " + reason
	}
	return line, true
}

// parseLog joins each of klog's values of several lines, written as key=<, to its line.
func parseLog(log []string) []logLine {
	var lines []logLine
	var inValue bool
	for _, text := range log {
		switch {
		case inValue && (strings.HasPrefix(text, "\t") || strings.HasPrefix(text, " >")):
			lines[len(lines)-1].text += " " + strings.TrimSpace(text)
			inValue = strings.HasPrefix(text, "\t") || strings.HasSuffix(text, "=<")
		case strings.TrimSpace(text) != "":
			lines = append(lines, parseLine(text))
			inValue = strings.HasSuffix(text, "=<")
		}
	}
	return lines
}

// lastWords picks from the log of a program that has ended the lines that say why.
func lastWords(log []string) []string {
	lines := parseLog(log)
	if words := quote(lines, fatal); words != nil {
		return words
	}
	// Bare text after the last logged line begins with the reason; a usage or a stack follows it.
	bare := len(lines)
	for bare > 0 && lines[bare-1].level == plain {
		bare--
	}
	if bare < len(lines) {
		return quote(lines[max(bare-1, 0):min(bare+maxQuotedLines-1, len(lines))], plain)
	}
	end := lines[max(len(lines)-finalStretch, 0):]
	for _, least := range []level{failure, warning} {
		if words := quote(end, least); words != nil {
			return words
		}
	}
	return quote(end, plain)
}

// complaints picks the latest errors, or else warnings, from the log of a program that runs.
func complaints(log []string) []string {
	lines := parseLog(log)
	if words := quote(lines, failure); words != nil {
		return words
	}
	return quote(lines, warning)
}

// quote returns the last few distinct lines of at least that level, fit to be shown.
func quote(lines []logLine, least level) []string {
	var quoted []string
	for _, line := range slices.Backward(lines) {
		if line.level < least {
			continue
		}
		if text := presentable(line.text); !slices.Contains(quoted, text) {
			quoted = append(quoted, text)
		}
		if len(quoted) == maxQuotedLines {
			break
		}
	}
	slices.Reverse(quoted)
	return quoted
}

var escapedQuote = regexp.MustCompile(`\\+"`)

// presentable hides secrets and control characters, and shortens in the middle:
// a wrapped error has its subject first and its cause last.
func presentable(text string) string {
	runes := []rune(report.Redact(escapedQuote.ReplaceAllString(strings.TrimSpace(text), `"`)))
	for i, r := range runes {
		if unicode.IsControl(r) {
			runes[i] = ' '
		}
	}
	if len(runes) > maxQuotedLength {
		return string(runes[:maxQuotedLength/3]) + " ... " + string(runes[len(runes)-maxQuotedLength*2/3:])
	}
	return string(runes)
}

// slowness includes how containerd and CRI-O refuse to make a pod or a container that they are still making.
const slowness = `timeout|tim(ed|ing) out|deadline exceeded|context cancell?ed|connection reset|\bEOF\b|temporar|try again|too many requests|` +
	`unavailable|bad gateway|internal server error|name .*is reserved`

var (
	// slow words tell of something that was busy or interrupted.
	slow = regexp.MustCompile(`(?i)` + slowness)
	// waitingOnOthers also covers a peer that is not up yet, or does not know us yet.
	waitingOnOthers = regexp.MustCompile(`(?i)` + slowness + `|connection refused|no route to host|unreachable|no such host|` +
		`leader ?election|is forbidden|cannot fetch|not initialized|not ready`)
	// flagName is taken out before words are judged, so that --request-timeout is not a timeout.
	flagName = regexp.MustCompile(`(^|[\s"'])--?\w[\w-]*`)
)

func says(words []string, pattern *regexp.Regexp) bool {
	return slices.ContainsFunc(words, func(line string) bool { return pattern.MatchString(flagName.ReplaceAllString(line, " ")) })
}
