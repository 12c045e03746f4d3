package remote

import (
	"debug/elf"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

// Programs are the builds of this slipway for Linux, by the name that `uname -m` gives their architecture.
type Programs struct {
	Version string
	builds  map[string]build
}

// build stays open, so that a file which is replaced meanwhile is not sent under the sum of the earlier one.
type build struct {
	file *os.File
	size int64
	sum  string
}

var machineNames = map[elf.Machine]string{elf.EM_X86_64: "x86_64", elf.EM_AARCH64: "aarch64"}

// FindPrograms reads some builds. Of two for one architecture, the later counts.
func FindPrograms(version string, paths ...string) (*Programs, error) {
	programs := &Programs{Version: version, builds: map[string]build{}}
	for _, path := range paths {
		machine, found, err := readProgram(path)
		if err != nil {
			return nil, report.Usage.WithFix(fmt.Errorf("%s is not a program for Linux: %w", path, err), "give --binary a slipway %s for linux/amd64 or linux/arm64", version)
		}
		programs.builds[machine] = found
	}
	return programs, nil
}

func readProgram(path string) (machine string, found build, err error) {
	if found.file, err = os.Open(path); err != nil {
		return "", found, err
	}
	program, err := elf.NewFile(found.file)
	if err != nil {
		return "", found, err
	}
	if machine = machineNames[program.Machine]; machine == "" {
		return "", found, fmt.Errorf("it is for %s", program.Machine)
	}
	if found.sum, err = host.SumOf(found.file); err == nil {
		found.size, err = found.file.Seek(0, io.SeekCurrent)
	}
	return machine, found, err
}

// wants begins the line with which a host asks for the program. It is followed by the host's system and architecture.
const wants = "slipway wanted for "

// The login shell may be any, so these are single lines with no quote or exclamation mark that it would have to understand.
const (
	asRoot = `if [ "$(id -u)" = 0 ]; then exec sh -c "$0"; else exec sudo -n sh -c "$0"; fi`
	// serve names a new copy only when it is whole and synced, so the name alone proves the content. ssh sees to it that no byte changes on the way.
	// GOGC spares a short session a third of its work, most of which comes before the program could set it.
	serve = `set -e; cd /; umask 022; export GOGC=400; PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin; machine=$(uname -sm); sum=none; case $machine in %s esac; ` +
		`program=` + CacheDir + `/slipway-$sum; if [ -x $program ]; then exec $program session; fi; ` +
		`echo; echo "` + wants + `$machine"; read -r size; mkdir -p ` + CacheDir + `; trap "rm -f $program.$$" EXIT; ` +
		`dd bs=1M count="$size" iflag=count_bytes,fullblock status=none >$program.$$; ` +
		`[ "$(wc -c <$program.$$)" -eq "$size" ]; chmod 755 $program.$$; sync $program.$$; mv $program.$$ $program; exec $program session`
)

// command is the only text that reaches a host's shell, and holds nothing of the cluster file.
func (p *Programs) command() string {
	cases := ""
	for _, machine := range slices.Sorted(maps.Keys(p.builds)) {
		cases += fmt.Sprintf(`"Linux %s") sum=%s;; `, machine, p.builds[machine].sum)
	}
	return shellescape.QuoteCommand([]string{"sh", "-c", asRoot, fmt.Sprintf(serve, cases)})
}

// send answers a host that wants the program.
func (p *Programs) send(w io.Writer, machine string) error {
	found, has := p.builds[strings.TrimPrefix(machine, "Linux ")]
	if !has {
		return report.Refused.WithFix(fmt.Errorf("it is a %s machine, and there is no slipway here for that", machine), "name slipway %s for the host's architecture with --binary", p.Version)
	}
	// A write fails only if the host has given up, and its reason is then read with the rest of what it says.
	_, _ = io.Copy(w, io.MultiReader(strings.NewReader(fmt.Sprintln(found.size)), io.NewSectionReader(found.file, 0, found.size)))
	return nil
}
