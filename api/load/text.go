package load

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"

	"slipway/api"
)

// tidier removes what editors and web pages add unseen. It keeps the number of every line.
var tidier = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ")

// padding is the NUL beside each character of UTF-32, and of UTF-16 that has no mark. A run of them is damage, and stays.
var padding = strings.NewReplacer("\x00\x00", "\x00\x00", "\x00", "")

// TooLarge is the problem of a file that exceeds MaxSize.
func TooLarge(name string) api.Problem {
	return api.Problem{Origin: api.Origin{File: name}, Message: "the file is larger than " + sizeLimit, Fix: "check that it is the right file"}
}

// lines decodes a file. It returns nil after reporting one that is not text.
func (s *source) lines(data []byte) []string {
	if len(data) > MaxSize {
		s.add(TooLarge(s.name))
		return nil
	}
	// The library looks only at the start, so it is given the text from the first byte that is not ASCII.
	encoding, _, _ := charset.DetermineEncoding(bytes.TrimLeftFunc(data, func(r rune) bool { return r < utf8.RuneSelf }), "")
	// These decoders replace what they cannot read, and never fail.
	decoded, _ := encoding.NewDecoder().Bytes(data)
	lines := strings.Split(tidier.Replace(padding.Replace(strings.TrimRight(string(decoded), "\x00\x1a"))), "\n")
	for i, line := range lines {
		if at := strings.IndexFunc(line, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }); at >= 0 {
			s.report(api.Error, i+1, api.Field{}, fmt.Sprintf("the line holds the control character %#02x", line[at]),
				"remove it, or check that this is a YAML or JSON file")
			return nil
		}
		if content := strings.TrimLeft(line, " \t"); (content == "" || content[0] == '#') && strings.HasPrefix(line, "\t") {
			lines[i] = content
		}
	}
	return dedent(lines)
}

// dedent removes the indentation that all lines share, as in a file cut from a script or a web page.
func dedent(lines []string) []string {
	shared, found := "", false
	for _, line := range lines {
		if isBlank(line) {
			continue
		}
		if !found {
			shared, found = indentation(line), true
		}
		for !strings.HasPrefix(line, shared) {
			shared = shared[:len(shared)-1]
		}
	}
	for i, line := range lines {
		lines[i] = strings.TrimPrefix(line, shared)
	}
	return lines
}

func indentation(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " \t"))] }

func isBlank(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}
