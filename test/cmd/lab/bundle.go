package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"

	"slipway/test/lab"
)

func bundle(ctx context.Context, args []string) error {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	containerd := flags.String("containerd", "", "")
	if flags.Parse(args) != nil || len(parseVersions(flags.Args())) > 1 {
		return errUsage
	}
	path, err := lab.Bundle(ctx, os.Stderr, lab.WithVersion(parseVersions(flags.Args())[0]), lab.WithContainerd(lab.Containerd(*containerd)))
	if err == nil {
		fmt.Println(path)
	}
	return err
}
