package main

import (
	"context"
	"errors"
	"fmt"
)

var (
	databaseSizes = []int{100, 1000}
	// databaseCommands are those whose work grows with etcd's database.
	databaseCommands = []struct {
		name string
		args []string
	}{
		{"backup create", []string{"backup", "create", "/root/backup.tar.gz"}},
		{"upgrade apply", []string{"upgrade", "apply", "v" + newVersion, "--yes"}},
	}
)

func databaseRowsOf(command string, megabytes int) (duration, memory row) {
	return gaugedRows(fmt.Sprintf("`%s` with %d MB in etcd", command, megabytes))
}

func databaseRows() (list []row) {
	for _, command := range databaseCommands {
		for _, size := range databaseSizes {
			duration, memory := databaseRowsOf(command.name, size)
			list = append(list, duration, memory)
		}
	}
	return list
}

// largeDatabase gives each size a cluster of its own, since that can only be upgraded once.
func largeDatabase(ctx context.Context, t *trial) error {
	for _, size := range databaseSizes {
		host, err := t.oldCluster(ctx)
		if err != nil {
			return err
		}
		if err := errors.Join(awaitNodes(ctx, host, host), t.lab.FillEtcd(host, size)); err != nil {
			return err
		}
		for _, command := range databaseCommands {
			duration, memory := databaseRowsOf(command.name, size)
			if _, err := t.gauged(ctx, host, duration, memory, append([]string{slipway}, command.args...)...); err != nil {
				return err
			}
		}
		t.hosts = nil
		if err := host.Destroy(); err != nil {
			return err
		}
	}
	return nil
}
