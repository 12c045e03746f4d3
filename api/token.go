package api

import (
	"encoding/json"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
)

// BootstrapToken describes a token with which nodes can join.
type BootstrapToken struct {
	// Token is generated when it is zero.
	Token       Token  `json:"token,omitzero"`
	Description string `json:"description,omitempty"`
	// TTL and Expires exclude each other. A TTL of zero never expires.
	TTL     *metav1.Duration `json:"ttl,omitempty"`
	Expires *metav1.Time     `json:"expires,omitempty"`
	Usages  []string         `json:"usages,omitempty"`
	Groups  []string         `json:"groups,omitempty"`
}

// Token is a well-formed bootstrap token, or zero. Formatting it shows only the public ID.
type Token struct {
	id, secret string
}

const tokenForm = "a token is 6 characters, a dot and 16 characters, all from a-z and 0-9"

// ParseToken checks the form of a token. Its errors never repeat the text.
func ParseToken(text string) (Token, error) {
	text = strings.TrimSpace(text)
	if bootstraputil.IsValidBootstrapToken(text) {
		id, secret, _ := strings.Cut(text, ".")
		return Token{id: id, secret: secret}, nil
	}
	if bootstraputil.IsValidBootstrapToken(strings.ToLower(text)) {
		return Token{}, errors.New("the token has capital letters; " + tokenForm)
	}
	return Token{}, errors.New("the token is malformed; " + tokenForm)
}

// ID is the public half, which names the token's Secret.
func (t Token) ID() string { return t.id }

// Secret is the private half.
func (t Token) Secret() string { return t.secret }

// Reveal returns the whole token, for the few places that must hand it to somebody.
func (t Token) Reveal() string { return t.id + "." + t.secret }

// IsZero reports whether no token was given.
func (t Token) IsZero() bool { return t.id == "" }

func (t Token) String() string { return t.id + ".****************" }

// GoString hides the secret from %#v too.
func (t Token) GoString() string { return t.String() }

// MarshalJSON writes the whole token.
func (t Token) MarshalJSON() ([]byte, error) { return json.Marshal(t.Reveal()) }

// UnmarshalJSON accepts a well-formed token, or an empty string for none.
func (t *Token) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return errors.New("the token is not a string; " + tokenForm)
	}
	if text == "" {
		*t = Token{}
		return nil
	}
	parsed, err := ParseToken(text)
	*t = parsed
	return err
}
