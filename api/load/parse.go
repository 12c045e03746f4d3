package load

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"slipway/api"
)

// trees returns the documents of a file that are not empty. Each is parsed by itself, so that
// a syntax error in one does not hide the problems of the others.
func (s *source) trees(data []byte) []*node {
	lines := s.lines(data)
	var roots []*node
	start := 0
	for end := 0; end <= len(lines); end++ {
		if end < len(lines) && !isSeparator(lines[end]) {
			if strings.HasPrefix(lines[end], "%YAML ") {
				lines[end] = ""
			}
			continue
		}
		roots = append(roots, s.parse(lines[start:end], start)...)
		if s.size > MaxSize {
			s.report(api.Error, start+1, api.Field{}, "aliases or nesting expand the file past "+sizeLimit,
				"write the values out, and nest them less deeply")
			return nil
		}
		if end < len(lines) {
			lines[end] = strings.TrimLeft(lines[end][3:], " \t")
		}
		start = end
	}
	return roots
}

func isSeparator(line string) bool {
	return (strings.HasPrefix(line, "---") || strings.HasPrefix(line, "...")) &&
		(len(line) == 3 || strings.ContainsRune(" \t#", rune(line[3])))
}

// parse reads the lines between two separators, which follow offset other lines.
func (s *source) parse(lines []string, offset int) []*node {
	if s.full(api.Error) || !slices.ContainsFunc(lines, func(line string) bool { return !isBlank(line) }) {
		return nil
	}
	var roots []*node
	for _, piece := range splitJSON(strings.Join(lines, "\n") + "\n") {
		parsed, err := parseYAML(piece)
		if err != nil {
			s.syntaxError(err, strings.Split(piece, "\n"), offset)
		} else if root := s.build(parsed, offset, 0); root.shape != null && s.size <= MaxSize {
			roots = append(roots, root)
		}
		offset += strings.Count(piece, "\n")
	}
	return roots
}

func parseYAML(text string) (*yaml.Node, error) {
	var parsed yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&parsed); err != nil {
		return nil, err
	}
	// The decoder stops without complaint at a line that is indented less than the first.
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, errors.New("text after the end of the document"))
	}
	return parsed.Content[0], nil
}

// splitJSON parts JSON values that follow each other, as jq prints them. Other text stays whole.
func splitJSON(text string) []string {
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return []string{text}
	}
	var pieces []string
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		start := decoder.InputOffset()
		switch err := decoder.Decode(new(json.RawMessage)); {
		case errors.Is(err, io.EOF):
			return pieces
		case err != nil:
			return []string{text}
		}
		pieces = append(pieces, jsonEscape.ReplaceAllStringFunc(text[start:decoder.InputOffset()], yamlEscape))
	}
}

var jsonEscape = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\.`)

// yamlEscape rewrites the two JSON escapes that the YAML parser lacks: a slash and a surrogate pair.
func yamlEscape(escape string) string {
	var plain string
	if (escape == `\/` || len(escape) > 2) && json.Unmarshal([]byte(`"`+escape+`"`), &plain) == nil {
		return plain
	}
	return escape
}

var (
	parserPrefix   = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	bareStar       = regexp.MustCompile(`(^|[:\-\[,]\s*)\*[^\s]*\.`)
	placeholder    = regexp.MustCompile(`\{\{.*\}\}|\{%.*%\}|\$\{[A-Za-z_]\w*\}`)
	foreignComment = regexp.MustCompile(`(^\s*|[,{\[]\s+)/[/*]`)
	tightColon     = regexp.MustCompile(`^[\s-]*[A-Za-z]+:[^\s/]`)
)

// syntaxError words the parser's complaint by what is on the line, and never quotes that line.
func (s *source) syntaxError(err error, lines []string, offset int) {
	complaint, _, _ := strings.Cut(err.Error(), "\n")
	if strings.Contains(complaint, "exceeded max depth") {
		s.size = MaxSize + 1
		return
	}
	at := faultyLine(complaint, lines)
	line := lines[at]
	message := "not valid YAML: " + parserPrefix.ReplaceAllString(complaint, "")
	fix := "check the indentation, colons and quotes of this line and the one above"
	// The parser takes such a comment for text, and stumbles only at a later line.
	comment := slices.IndexFunc(lines[:at+1], foreignComment.MatchString)
	switch {
	case strings.Contains(indentation(line), "\t"):
		message, fix = "the line is indented with a tab, which YAML forbids", "indent with spaces"
	case strings.Contains(complaint, "unknown anchor"), bareStar.MatchString(line):
		message, fix = "a value starts with *, which YAML takes for an alias", "put the value in quotes"
	case comment >= 0:
		at, fix = comment, "a comment starts with #, not with // or /*"
	case placeholder.MatchString(line):
		message, fix = "the line holds a template placeholder", "render the template first"
	case tightColon.MatchString(line), at > 0 && tightColon.MatchString(lines[at-1]):
		fix = "put a space after the colon of each field, on this line and the one above"
	case strings.HasPrefix(line, "```"), strings.Contains(line, "<<EOF"), strings.TrimSpace(line) == "EOF":
		message, fix = "the line belongs to the page or script that the file was copied from", "remove it"
	}
	s.report(api.Error, offset+at+1, api.Field{}, message, fix)
}

// faultyLine finds the first line at which the parser makes its complaint. The line that the
// parser names is often only the start of the enclosing block.
func faultyLine(complaint string, lines []string) int {
	low, high := 0, len(lines)-1
	if len(lines) > 2000 {
		named, _ := strconv.Atoi(parserPrefix.FindStringSubmatch("yaml: " + strings.TrimPrefix(complaint, "yaml: "))[1])
		return min(max(named-1, 0), high)
	}
	for low < high {
		middle := (low + high) / 2
		if _, err := parseYAML(strings.Join(lines[:middle+1], "\n") + "\n"); err != nil && strings.HasPrefix(err.Error(), complaint) {
			high = middle
		} else {
			low = middle + 1
		}
	}
	for low > 0 && isBlank(lines[low]) {
		low--
	}
	return low
}
