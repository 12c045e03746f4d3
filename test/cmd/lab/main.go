// Command lab boots disposable Kubernetes hosts for trying things by hand.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"slipway/test/lab"
)

const usage = `usage: lab COMMAND

  prepare [VERSION...|all]       build what hosts are made of, with the flags of "up", which does so as needed
  up N [VERSION...]              boot nodeN at 10.77.0.N; it stays until "lab down"
                                 it runs the first VERSION, and has the others for upgrades
      --containerd 1.7|2         the runtime (default 1.7)
      --bare                     have no runtime, kubelet, images or CNI config
      --no-images                start with no images
      --virtual                  be an emulated machine with cgroup v2
      --conformance              have Kubernetes' own tests
  bundle [VERSION]               make a bundle with slipway, and print its path, which is the same on hosts
      --containerd 1.7|2         the runtime (default 2 from Kubernetes 1.35)
  registry [VERSION...]          serve images to the hosts that are up, until interrupted
  on N COMMAND...                run a command on nodeN
  down                           destroy all hosts
  demo [--tool slipway|kubeadm]  make a cluster of two hosts; it stays until "lab down"
  session SCRIPT                 hold the lab for a bash script, then destroy its hosts;
                                 SCRIPT is a file, the text itself, or - for standard input
`

// exitCode is a child's status to pass on. The child has said what went wrong.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

var errUsage = errors.New("bad usage")

func main() {
	err := run(context.Background(), os.Args[1:])
	if code, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(code))
	}
	if errors.Is(err, errUsage) {
		fmt.Fprint(os.Stderr, usage)
		os.Exit(2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	switch command, args := args[0], args[1:]; {
	case command == "prepare":
		return prepare(ctx, args)
	case command == "up" && len(args) >= 1:
		return up(ctx, args[0], args[1:])
	case command == "bundle":
		return bundle(ctx, args)
	case command == "registry":
		return serveRegistry(ctx, args)
	case command == "on" && len(args) >= 2:
		return on(ctx, args[0], args[1:])
	case command == "down" && len(args) == 0:
		return lab.Down(os.Stderr)
	case command == "demo":
		return demo(ctx, args)
	case command == "session" && len(args) == 1:
		return session(ctx, args[0])
	case command == "help" || command == "--help" || command == "-h":
		fmt.Print(usage)
		return nil
	default:
		return errUsage
	}
}
