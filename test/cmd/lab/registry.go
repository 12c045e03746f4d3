package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"slipway/test/lab"
)

func serveRegistry(ctx context.Context, args []string) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	l, err := lab.Keep(os.Stderr)
	if err != nil {
		return err
	}
	registry, err := l.ServeRegistry(ctx, parseVersions(args)...)
	if err != nil {
		return errors.Join(err, l.Close())
	}
	hosts, err := l.Hosts()
	for _, host := range hosts {
		err = errors.Join(err, host.UseMirror(registry))
	}
	// Other commands may have the lab while the registry serves.
	if err = errors.Join(err, l.Close()); err == nil {
		fmt.Fprintf(os.Stderr, "lab: serving images at %s, which %d hosts now use as their mirror\n", lab.RegistryHost, len(hosts))
		<-ctx.Done()
	}
	return errors.Join(err, registry.Close())
}
