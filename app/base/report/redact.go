package report

import "regexp"

const hidden = "[hidden]"

// secretName matches the name of a flag, field or variable that holds a secret rather than a path to one.
const secretName = `[\w.-]*(?i:password|passwd|secret|token|api[_-]?key|access[_-]?key|certificate-?key|key-data)`

var redactions = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	{regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`), hidden},
	{regexp.MustCompile(`(^|[^\w.-])([a-z0-9]{6})\.[a-z0-9]{16}($|[^\w.-]|\.\s|\.$)`), "$1$2." + hidden + "$3"},
	{regexp.MustCompile(`(://[^/:@\s]*:)[^/\s]*@`), "$1" + hidden + "@"},
	{regexp.MustCompile(`(--` + secretName + `=)[^\s"]+`), "$1" + hidden},
	{regexp.MustCompile(`(name: ` + secretName + `\n[ +-]*value: ).+`), "$1" + hidden},
}

// Redact hides bootstrap tokens, private keys, passwords in URLs, and the values of flags and
// variables whose names say that they are secret.
func Redact(text string) string {
	for _, r := range redactions {
		text = r.pattern.ReplaceAllString(text, r.replacement)
	}
	return text
}
