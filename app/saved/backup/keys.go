package backup

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"filippo.io/age"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

// Recipients parses age's public keys. An error never quotes one, since it may be a secret key.
func Recipients(keys []string) ([]age.Recipient, error) {
	var recipients []age.Recipient
	for i, key := range keys {
		parsed, err := age.ParseRecipients(strings.NewReader(key))
		if err != nil {
			return nil, report.WithFix(fmt.Errorf("--recipient number %d is not an age public key", i+1),
				"give the key that begins with age1, which `age-keygen -y KEYFILE` prints")
		}
		recipients = append(recipients, parsed...)
	}
	return recipients, nil
}

// Identities reads files of age's secret keys.
func Identities(h *host.Host, paths []string) ([]age.Identity, error) {
	var identities []age.Identity
	for _, path := range paths {
		if strings.HasPrefix(path, "AGE-SECRET-KEY-") {
			return nil, report.WithFix(errors.New("--identity takes a file, not the key itself"), "put the key in a file of mode 0600")
		}
		data, err := h.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("--identity: %w", err)
		}
		parsed, err := age.ParseIdentities(bytes.NewReader(data))
		if err != nil {
			return nil, report.WithFix(fmt.Errorf("--identity: %s is not a file of age secret keys", path), "give the file that `age-keygen` wrote")
		}
		identities = append(identities, parsed...)
	}
	return identities, nil
}
