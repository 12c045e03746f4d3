//go:build !killpoints

package cmd_test

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"
)

const offlineInit = "init --skip-phases " + onlinePhases

func TestADefaultBuildHasNoKillHook(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	if newVictim(t, self, nil).run("init phase certs ca", 1) {
		t.Error("SLIPWAY_KILL_AT killed a build without the tag killpoints")
	}
}

// TestKillAtEveryPoint kills each command before and after each of its changes, each time on a machine of its own.
func TestKillAtEveryPoint(t *testing.T) {
	program := filepath.Join(t.TempDir(), "killpoints")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-tags=killpoints", "-o", program, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, sweep := range []struct {
		name, before, command string
		// rekeys says that all keys but those of the CAs and service accounts are replaced on purpose.
		rekeys  bool
		changes int // at least
	}{
		{name: "init", command: offlineInit, changes: 33},
		{name: "renew", before: offlineInit, command: "certs renew all", rekeys: true, changes: 18},
		{name: "generate-csr", command: "certs generate-csr", changes: 24},
	} {
		t.Run(sweep.name, func(t *testing.T) {
			t.Parallel()
			calm := newVictim(t, program, nil)
			if sweep.before != "" {
				calm.run(sweep.before, 0)
			}
			start := calm.files()
			calm.run(sweep.command, 0)
			want := outcome(start, calm.files())

			point := 1
			for ; !t.Failed(); point++ {
				v := newVictim(t, program, start)
				if !v.run(sweep.command, point) {
					break
				}
				left := v.files()
				// Once init has finished, a second one asks whether the node is healthy, which only the lab can answer.
				if sweep.command != offlineInit || sameOutcome(outcome(start, left), want) != nil {
					v.run(sweep.command, 0)
				}
				files := v.files()
				for _, err := range []error{sameOutcome(outcome(start, files), want), keysKept(left, files, sweep.rekeys), credentialsFit(files)} {
					if err != nil {
						t.Errorf("after a kill at point %d and a second run: %v", point, err)
					}
				}
			}
			if t.Logf("%d kill points", point-1); point-1 < 2*sweep.changes {
				t.Errorf("expected two for each of at least %d changes", sweep.changes)
			}
		})
	}
}

// victim is a temporary root, and a build of this package's tests that acts as slipway on it.
type victim struct {
	t                     *testing.T
	program, root, config string
}

func newVictim(t *testing.T, program string, files map[string]storedFile) victim {
	dir := t.TempDir()
	v := victim{t: t, program: program, root: filepath.Join(dir, "root"), config: filepath.Join(dir, "config.yaml")}
	err := errors.Join(os.Mkdir(v.root, 0o755), os.WriteFile(v.config, []byte(initDocument+"---\n"+clusterDocument+"kubernetesVersion: v1.34.3\n"), 0o600))
	for path, file := range files {
		path = filepath.Join(v.root, path)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(file.data), file.mode), os.Chmod(path, file.mode))
	}
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// command finds no program on its PATH, so it cannot reach this machine's services.
func (v victim) command(args ...string) *exec.Cmd {
	process := exec.CommandContext(v.t.Context(), v.program, args...)
	process.Args[0], process.Env = "slipway", []string{"PATH=", "ROOT=" + v.root}
	return process
}

// run requires the command to succeed or to die at the point. There is no point 0.
func (v victim) run(command string, point int) (killed bool) {
	v.t.Helper()
	process := v.command(append(strings.Fields(command), "--config", v.config)...)
	process.Env = append(process.Env, "SLIPWAY_KILL_AT="+strconv.Itoa(point))
	output, err := process.CombinedOutput()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed && point > 0 {
		if status, _ := exit.Sys().(syscall.WaitStatus); status.Signal() == syscall.SIGKILL {
			return true
		}
	}
	if err != nil {
		v.t.Fatalf("%s, on %s: %v\n%s", command, slices.Sorted(maps.Keys(v.files())), err, output)
	}
	return false
}

func (v victim) files() map[string]storedFile {
	files, err := filesBelow(v.root)
	if err != nil {
		v.t.Fatal(err)
	}
	return files
}

// outcome says of each file what it means, less what is random, and whether it has changed since the start.
func outcome(start, files map[string]storedFile) map[string]string {
	meanings := map[string]string{}
	for path, file := range files {
		meaning := file.data
		if description, err := describe(file.data); err == nil {
			meaning = description
		} else if key, _ := credentialIn(path, files); key != nil {
			before, _, _ := strings.Cut(file.data, "client-key-data")
			meaning = before
		}
		meanings[path] = fmt.Sprintf("mode=%o changed=%t %s", file.mode, file.data != start[path].data, meaning)
	}
	return meanings
}

func sameOutcome(got, want map[string]string) (err error) {
	both := maps.Clone(got)
	maps.Copy(both, want)
	for path := range both {
		if got[path] != want[path] {
			err = errors.Join(err, fmt.Errorf("%s is %q, and after an undisturbed run %q", path, got[path], want[path]))
		}
	}
	return err
}

func keysKept(before, after map[string]storedFile, rekeys bool) (err error) {
	for path := range before {
		if rekeys && !strings.HasSuffix(path, "ca.key") && !strings.HasSuffix(path, "/sa.key") {
			continue
		}
		old, _ := credentialIn(path, before)
		if now, _ := credentialIn(path, after); old != nil && !bytes.Equal(old, now) {
			err = errors.Join(err, fmt.Errorf("the key in %s is lost", path))
		}
	}
	return err
}

// credentialIn returns the key in a key file or kubeconfig, and its certificate if it has one.
func credentialIn(path string, files map[string]storedFile) (key, cert []byte) {
	if stem, isKey := strings.CutSuffix(path, ".key"); isKey {
		return []byte(files[path].data), []byte(files[stem+".crt"].data)
	}
	if config, err := clientcmd.Load([]byte(files[path].data)); err == nil && strings.HasSuffix(path, ".conf") {
		for _, user := range config.AuthInfos {
			return user.ClientKeyData, user.ClientCertificateData
		}
	}
	return nil, nil
}

// credentialsFit requires each key to match its certificate, request or public key, and each certificate to be from a CA that is there.
func credentialsFit(files map[string]storedFile) (err error) {
	authorities := x509.NewCertPool()
	for path, file := range files {
		if strings.HasSuffix(path, "ca.crt") {
			authorities.AppendCertsFromPEM([]byte(file.data))
		}
	}
	for path := range files {
		key, cert := credentialIn(path, files)
		stem := strings.TrimSuffix(path, ".key")
		var misfit error
		switch {
		case key == nil:
		case len(cert) > 0:
			var pair tls.Certificate
			if pair, misfit = tls.X509KeyPair(cert, key); misfit == nil {
				_, misfit = pair.Leaf.Verify(x509.VerifyOptions{Roots: authorities, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
			}
		default:
			misfit = holdsPublicKey(files[stem+".csr"].data+files[stem+".pub"].data, key)
		}
		if misfit != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", path, misfit))
		}
	}
	return err
}

func holdsPublicKey(text string, keyPEM []byte) error {
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	signer, isSigner := key.(crypto.Signer)
	if !isSigner {
		return errors.Join(errors.New("it is no key"), err)
	}
	public, err := x509.MarshalPKIXPublicKey(signer.Public())
	if block, _ := pem.Decode([]byte(text)); err != nil || block == nil || !bytes.Contains(block.Bytes, public) {
		return errors.New("no certificate, request or public key goes with it")
	}
	return nil
}
