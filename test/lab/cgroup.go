package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// kubeletControllers are the cgroup v2 controllers without which a kubelet does not start.
var kubeletControllers = []string{"cpu", "cpuset", "memory", "pids"}

// membership is one line of /proc/self/cgroup.
type membership struct {
	controllers string // empty in the v2 hierarchy
	path        string
}

// hierarchy names the mount point under cgroupRoot on a cgroup v1 machine.
func (m membership) hierarchy() string {
	if m.controllers == "" {
		return "unified"
	}
	return strings.TrimPrefix(m.controllers, "name=")
}

func ownCgroups() ([]membership, error) {
	listing, err := os.ReadFile("/proc/self/cgroup")
	var memberships []membership
	for line := range strings.Lines(string(listing)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			memberships = append(memberships, membership{controllers: fields[1], path: fields[2]})
		}
	}
	return memberships, err
}

func unifiedCgroups() bool { return exists(cgroupRoot + "/cgroup.controllers") }

// planCgroups returns a directory for a host in each hierarchy, as close below
// the caller's own group as the kernel allows, so that the caller's limits hold.
func planCgroups(name string) ([]string, error) {
	memberships, err := ownCgroups()
	if err != nil {
		return nil, err
	}
	var groups []string
	for _, member := range memberships {
		if member.controllers == "" && unifiedCgroups() {
			parent, err := delegatingGroup(cgroupRoot, member.path)
			return []string{filepath.Join(parent, name)}, err
		}
		if own := filepath.Join(cgroupRoot, member.hierarchy(), member.path); exists(own) {
			groups = append(groups, filepath.Join(own, name))
		}
	}
	return groups, nil
}

// delegatingGroup finds the nearest cgroup v2 group, from path upwards, that
// can pass kubeletControllers on. Only the true root may do so and hold processes too.
func delegatingGroup(root, path string) (string, error) {
	for ; ; path = filepath.Dir(path) {
		group := filepath.Join(root, path)
		trueRoot := !exists(filepath.Join(group, "cgroup.type"))
		available := readFields(filepath.Join(group, "cgroup.controllers"))
		lacking := slices.ContainsFunc(kubeletControllers, func(c string) bool { return !slices.Contains(available, c) })
		if !lacking && (trueRoot || len(readFields(filepath.Join(group, "cgroup.procs"))) == 0) {
			return group, nil
		}
		if path == "/" {
			return "", fmt.Errorf("no cgroup above this process can delegate %s: each lacks one or holds processes",
				strings.Join(kubeletControllers, ", "))
		}
	}
}

func createCgroups(groups []string) error {
	for _, group := range groups {
		if err := os.MkdirAll(group, 0o755); err != nil {
			return err
		}
		inherit := inheritCpuset
		if unifiedCgroups() {
			inherit = inheritControllers
		}
		if err := inherit(group); err != nil {
			return err
		}
	}
	return nil
}

func inheritControllers(group string) error {
	enable := "+" + strings.Join(kubeletControllers, " +")
	return os.WriteFile(filepath.Join(filepath.Dir(group), "cgroup.subtree_control"), []byte(enable), 0o644)
}

// inheritCpuset fills a new v1 cpuset, which admits no process while it is empty.
func inheritCpuset(group string) error {
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(filepath.Dir(group), file))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := errors.Join(err, os.WriteFile(filepath.Join(group, file), value, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// joinCgroups moves this process to the groups and makes them the roots of all it sees.
func joinCgroups(groups []string) error {
	for _, group := range groups {
		if err := os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte("0"), 0o644); err != nil {
			return err
		}
	}
	return os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWCGROUP))
}

// removeCgroups kills what is left in the groups and returns once they are gone.
func removeCgroups(groups []string) error {
	deadline := time.Now().Add(time.Minute)
	for {
		// Each round visits every hierarchy, since a process that one has frozen keeps the others busy.
		var err error
		for _, group := range groups {
			err = errors.Join(err, removeCgroupTree(group))
		}
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func removeCgroupTree(group string) error {
	entries, err := os.ReadDir(group)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// runc freezes a container while it changes its limits, and a frozen process outlives SIGKILL.
	if state := filepath.Join(group, "freezer.state"); exists(state) {
		err = errors.Join(err, os.WriteFile(state, []byte("THAWED"), 0o644))
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroupTree(filepath.Join(group, entry.Name())))
		}
	}
	for _, member := range readFields(filepath.Join(group, "cgroup.procs")) {
		// A process outside this PID namespace shows as 0, which would mean the caller's own group.
		if pid, _ := strconv.Atoi(member); pid > 0 {
			err = errors.Join(err, kill(pid))
		}
	}
	return errors.Join(err, os.Remove(group))
}

// readFields returns the words of a cgroup file, or none if the group has gone.
func readFields(path string) []string {
	content, _ := os.ReadFile(path)
	return strings.Fields(string(content))
}

// ShareCPU gives the host that many times the usual share of the machine's cores, when hosts compete for them.
func (h *Host) ShareCPU(times int) (err error) {
	for _, group := range h.record.Cgroups {
		for file, usual := range map[string]int{"cpu.shares": 1024, "cpu.weight": 100} {
			if path := filepath.Join(group, file); exists(path) {
				err = errors.Join(err, os.WriteFile(path, []byte(strconv.Itoa(times*usual)), 0o644))
			}
		}
	}
	return err
}
