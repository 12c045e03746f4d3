package lab

import (
	"errors"
	"strings"
)

// JoinArgs returns the last join command in the output of init or token create,
// which is a worker's, without the tool's name: "join", the endpoint, and flags.
func JoinArgs(output string) ([]string, error) {
	var args []string
	for line := range strings.Lines(strings.ReplaceAll(output, "\\\n", " ")) {
		words := strings.Fields(line)
		if len(words) > 2 && (words[0] == "kubeadm" || words[0] == "slipway") && words[1] == "join" {
			args = words[1:]
		}
	}
	if args == nil {
		return nil, errors.New("the output has no join command")
	}
	return args, nil
}
