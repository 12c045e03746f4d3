package kubelet_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"slipway/app/machine/kubelet"
	"slipway/internal/fixture"
)

const systemctl = `#!/bin/sh
echo 'ExecStart={ path=/bin/kubelet ; argv[]=/bin/kubelet $BASE ${EXTRA} ; ignore_errors=no ; pid=0 }
Environment="BASE=--config=/etc/k.yaml --v 2" EXTRA=--hidden
EnvironmentFiles=/etc/absent (ignore_errors=yes)
EnvironmentFiles=/etc/kubelet.env (ignore_errors=no)'
`

func TestSettingsComeFromTheUnitAndItsDropIns(t *testing.T) {
	h, _ := fixture.Host(t)
	programs := t.TempDir()
	t.Setenv("PATH", programs)
	fixture.Must(t, os.WriteFile(filepath.Join(programs, "systemctl"), []byte(systemctl), 0o755))
	for path, text := range map[string]string{
		"/etc/kubelet.env":           "# EXTRA=--commented\nEXTRA=\"--config-dir=/etc/k.d \\\n--node-ip=192.0.2.1\"\n",
		"/etc/k.yaml":                "cgroupDriver: systemd\nfailSwapOn: true\nhealthzPort: 1\n",
		"/etc/k.d/10-swap.conf":      "failSwapOn: false\nhealthzPort: 2\n",
		"/etc/k.d/15-site/port.conf": "healthzPort: 3\n",
		"/etc/k.d/20-old.bak":        "cgroupDriver: cgroupfs\n",
	} {
		fixture.Write(t, h, path, text)
	}
	settings := kubelet.ReadSettings(t.Context(), h)
	fixture.Must(t, settings.Err)
	if want := []string{"--config=/etc/k.yaml", "--v=2", "--config-dir=/etc/k.d", "--node-ip=192.0.2.1"}; !slices.Equal(settings.Args.Strings(), want) {
		t.Errorf("got %q, want %q", settings.Args.Strings(), want)
	}
	if settings.RefusesSwap() || settings.CgroupDriver() != "systemd" || settings.HealthURL() != "http://127.0.0.1:3/healthz" || settings.Managed {
		t.Errorf("got %+v", settings)
	}
}
