package api

import (
	"regexp"
	"strings"
)

// Nearest returns the name that word is most likely a misspelling of, or "" if none is close.
func Nearest(word string, names []string) string {
	word = strings.ToLower(word)
	best, limit := "", min(1+len(word)/4, 4)
	for _, name := range names {
		if len(word)-len(name) > limit || len(name)-len(word) > limit {
			continue
		}
		if distance := editDistance(word, strings.ToLower(name)); distance <= limit {
			best, limit = name, distance-1
		}
	}
	return best
}

// editDistance counts insertions, deletions, replacements and swaps of neighbours.
func editDistance(a, b string) int {
	before, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := range len(a) {
		row[0] = i + 1
		for j := range len(b) {
			replace := last[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, last[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], before[j-1]+1)
			}
		}
		before, last, row = last, row, before
	}
	return last[len(b)]
}

var secrets = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	{regexp.MustCompile(`(?i)\b([a-z0-9]{6})\.[a-z0-9]{16}\b`), "$1.[hidden]"},
	{regexp.MustCompile(`(?i)\b[0-9a-f]{64}\b`), "[hidden]"},
	{regexp.MustCompile(`[^\s"/:@]+:[^\s"/@][^\s"]*@`), "[hidden]@"},
	{regexp.MustCompile(`[\x00-\x1f\x7f]`), "?"},
}

// Conceal hides what looks like a token, a certificate key or a password in a URL, since any
// of them may have been pasted into the wrong field. It also keeps the problem on one line.
func (p Problem) Conceal() Problem {
	for _, text := range []*string{&p.Field.Path, &p.Message, &p.Fix} {
		for _, secret := range secrets {
			*text = secret.pattern.ReplaceAllString(*text, secret.replacement)
		}
	}
	return p
}
