// Command bench races slipway against kubeadm on fresh lab hosts. It prints each figure
// to standard error as it comes, and a Markdown table to standard output at the end.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"slipway/test/lab"
)

const (
	slipway, kubeadm = "slipway", "kubeadm"
	trialTimeout     = 45 * time.Minute
)

// group is the figures that one set of fresh hosts gives.
type group struct {
	name string
	run  func(context.Context, *trial) error
	// ownOnly groups have no counterpart in kubeadm.
	ownOnly bool
	runs    int
}

var (
	groups = []group{
		{name: "bringup", run: bringUp},
		{name: "init", run: initAlone},
		{name: "dns", run: dns},
		{name: "certs", run: certs},
		{name: "floor", run: floor},
		{name: "upgrade", run: upgrade},
		{name: "cold", run: cold},
		{name: "database", run: largeDatabase, ownOnly: true},
		{name: "bare", run: bare, ownOnly: true},
		{name: "large", run: largeBundle, ownOnly: true},
		{name: "proxy", run: proxies, ownOnly: true},
		{name: "rotation", run: rotation, ownOnly: true},
		{name: "secrets", run: manySecrets, ownOnly: true},
		{name: "apply", run: applyFile},
		{name: "fleet", run: largeFleet},
		{name: "newfleet", run: newFleet},
		{name: "workers", run: manyWorkers, ownOnly: true},
		{name: "nodes", run: manyNodes, ownOnly: true},
	}

	runs    = flag.Int("runs", 5, "how often each tool runs each group")
	only    = flag.String("only", "bringup,init:10,dns,certs,floor:15,upgrade,cold,database:1,nodes:1,bare,large:1,proxy,rotation:1,secrets:1,apply:3", "the groups to run, each as NAME or NAME:RUNS; there are also fleet, newfleet and workers")
	oneTool = flag.String("tool", "", "run only slipway, or only kubeadm")
	workers = flag.Int("workers", 20, "how many the groups workers, fleet and newfleet have")
	verbose = flag.Bool("v", false, "print each command's output, with the time of each line")
)

func main() {
	var err error
	if filepath.Base(os.Args[0]) == gaugeName {
		err = gauge(os.Args[1:])
	} else {
		flag.Parse()
		err = race()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func race() (err error) {
	chosen, tools, err := choose()
	if err != nil {
		return err
	}
	l, err := lab.Open(os.Stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	all, machine := figures{}, hardware()
	for run := 1; slices.ContainsFunc(chosen, func(g group) bool { return run <= g.runs }); run++ {
		for _, g := range chosen {
			for _, tool := range tools {
				if ctx.Err() != nil || run > g.runs || g.ownOnly && tool != slipway {
					continue
				}
				t := &trial{lab: l, tool: tool, title: fmt.Sprintf("run %d, %s, %s", run, g.name, tool), figures: all}
				if failure := t.perform(ctx, g.run); failure != nil {
					fmt.Fprintf(os.Stderr, "%s failed: %v\n", t.title, failure)
					err = errors.Join(err, errors.New(t.title+" failed"))
				}
			}
		}
		// Neither tool always goes first.
		slices.Reverse(tools)
	}
	fmt.Printf("%s\n%s\n", all.table(), machine)
	return err
}

func choose() (chosen []group, tools []string, err error) {
	if flag.NArg() > 0 || *runs < 1 || *workers < 1 {
		return nil, nil, errors.New("there are only flags, and their numbers are positive; see -help")
	}
	for item := range strings.SplitSeq(*only, ",") {
		name, count, counted := strings.Cut(item, ":")
		i := slices.IndexFunc(groups, func(g group) bool { return g.name == name })
		if i < 0 {
			return nil, nil, fmt.Errorf("there is no group %q; see -help", name)
		}
		g := groups[i]
		if g.runs = *runs; counted {
			if g.runs, err = strconv.Atoi(count); err != nil || g.runs < 1 {
				return nil, nil, fmt.Errorf("in %q, the number of runs is not a positive number", item)
			}
		}
		chosen = append(chosen, g)
	}
	switch *oneTool {
	case "":
		return chosen, []string{slipway, kubeadm}, nil
	case slipway, kubeadm:
		return chosen, []string{*oneTool}, nil
	}
	return nil, nil, fmt.Errorf("the tool is slipway or kubeadm, not %q", *oneTool)
}
