package cmd_test

import (
	"testing"
	"time"

	"slipway/api/load"
	"slipway/api/validate"
	"slipway/app/objects/token"
)

// A dry run hides Secrets, so no script can see what becomes of a token's lifetime.
func TestATokensLifetimeReachesItsSecret(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for lifetime, want := range map[string]string{
		"description: default":          "2030-01-02T00:00:00Z",
		"ttl: 0s":                       "",
		"expires: 2099-01-02T03:04:05Z": "2099-01-02T03:04:05Z",
	} {
		cfg, problems := load.Bytes("c.yaml", []byte(initDocument+"bootstrapTokens:\n- token: aaaaaa.0000000000000000\n  "+lifetime))
		cfg.Default()
		if problems = append(problems, validate.Config(cfg, validate.Machine{})...); problems != nil {
			t.Fatalf("%s: %v", lifetime, problems)
		}
		if got := string(token.Secret(cfg.Init.BootstrapTokens[0], now).Data["expiration"]); got != want {
			t.Errorf("%s: the token expires at %q, want %q", lifetime, got, want)
		}
	}
}
