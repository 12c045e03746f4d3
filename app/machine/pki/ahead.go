package pki

import (
	"crypto"
	"runtime"
	"sync"

	"github.com/samber/lo"

	"slipway/api"
)

// promise returns a key that is made, or being made, in the background.
type promise func() (crypto.Signer, error)

// ahead holds the keys that NewKey has not given out yet. They are only ever in memory.
var ahead = map[api.KeyAlgorithm]chan promise{}

const mostAhead = 32

func init() {
	for algorithm := range rsaBits {
		ahead[algorithm] = make(chan promise, mostAhead)
	}
}

// MakeAhead begins count keys for later calls of NewKey, so that a command can check and pull meanwhile. Only RSA keys are slow enough to need it.
func MakeAhead(algorithm api.KeyAlgorithm, count int) {
	var work []promise
	for range count {
		key := sync.OnceValues(func() (crypto.Signer, error) { return generate(algorithm) })
		select {
		case ahead[algorithm] <- key:
			work = append(work, key)
		default:
		}
	}
	queue := lo.SliceToChannel(len(work), work)
	// With every processor busy, each step of the command would wait for its turn.
	for range max(runtime.GOMAXPROCS(0)-1, 1) {
		go func() {
			for key := range queue {
				// The caller of NewKey gets any error.
				_, _ = key()
			}
		}()
	}
}

func nextKey(algorithm api.KeyAlgorithm) (crypto.Signer, error) {
	select {
	case key := <-ahead[algorithm]:
		return key()
	default:
		return generate(algorithm)
	}
}
