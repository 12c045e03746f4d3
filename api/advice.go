package api

import (
	"regexp"
	"strings"

	"github.com/hbollon/go-edlib"
)

// Nearest returns the name that word is most likely a misspelling of, or "" if none is close.
func Nearest(word string, names []string) string {
	word = strings.ToLower(word)
	best, limit := "", min(1+len(word)/4, 4)
	for _, name := range names {
		if len(word)-len(name) > limit || len(name)-len(word) > limit {
			continue
		}
		if distance := edlib.OSADamerauLevenshteinDistance(word, strings.ToLower(name)); distance <= limit {
			best, limit = name, distance-1
		}
	}
	return best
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
