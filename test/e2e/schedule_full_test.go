//go:build e2e && full

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"slipway/test/labtest"
)

const (
	s3Endpoint, s3Place = "http://10.77.0.254:9000", "s3://backups/production"
	s3KeyID, s3Secret   = "LABKEYID", "lab-secret-that-must-not-be-shown"
	s3Credentials       = "[default]\naws_access_key_id = " + s3KeyID + "\naws_secret_access_key = " + s3Secret + "\n"
)

// bucket is gofakes3 on the lab's switch. That checks no credentials, so a handler in front of it compares the key's ID.
type bucket struct {
	revoked atomic.Bool
	// drops is how many further transfers of an archive lose their connection.
	drops atomic.Int32
}

func serveBucket(t *testing.T, l *labtest.Lab) *bucket {
	b, objects := &bucket{}, s3mem.New()
	listener, err := l.Listen(9000)
	if err == nil {
		err = objects.CreateBucket("backups")
	}
	if err != nil {
		t.Fatal(err)
	}
	store := gofakes3.New(objects).Server()
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isTransfer := strings.Contains(r.URL.Path, "slipway1_") && (r.Method == http.MethodPut || r.Method == http.MethodGet)
		switch {
		case b.revoked.Load() || !strings.Contains(r.Header.Get("Authorization"), "Credential="+s3KeyID+"/"):
			http.Error(w, "<Error><Code>InvalidAccessKeyId</Code><Message>No such key.</Message></Error>", http.StatusForbidden)
		case !isTransfer || b.drops.Add(-1) < 0:
			store.ServeHTTP(w, r)
		case r.Method == http.MethodPut:
			_, _ = io.CopyN(io.Discard, r.Body, 1000)
			panic(http.ErrAbortHandler)
		default:
			store.ServeHTTP(&cutWriter{w}, r)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return b
}

// cutWriter sends the start of an answer, and drops the connection.
type cutWriter struct{ http.ResponseWriter }

func (c *cutWriter) Write(data []byte) (int, error) {
	_, _ = c.ResponseWriter.Write(data[:len(data)/2])
	c.ResponseWriter.(http.Flusher).Flush()
	panic(http.ErrAbortHandler)
}

func withS3(args ...string) []string {
	return append([]string{"env", "AWS_ENDPOINT_URL=" + s3Endpoint, "AWS_ACCESS_KEY_ID=" + s3KeyID, "AWS_SECRET_ACCESS_KEY=" + s3Secret}, args...)
}

type storedBackup struct {
	Name, Node string
	Created    time.Time
	Scheduled  bool
}

func listBackups(t *testing.T, host *labtest.Host, place string) []storedBackup {
	t.Helper()
	var printed struct{ Backups []storedBackup }
	if result := host.Run(withS3("slipway", "backup", "list", place, "--output=json")...); json.Unmarshal([]byte(result.Stdout), &printed) != nil {
		t.Fatal(result)
	}
	return printed.Backups
}

// awaitBackup returns the list once it has a scheduled backup from after since, and no more than keep such.
func awaitBackup(t *testing.T, host *labtest.Host, place string, since time.Time, keep int) (all []storedBackup) {
	t.Helper()
	labtest.Eventually(t, 3*time.Minute, "a new backup in "+place, func() error {
		all = listBackups(t, host, place)
		scheduled := slices.DeleteFunc(slices.Clone(all), func(each storedBackup) bool { return !each.Scheduled })
		if len(scheduled) == 0 || len(scheduled) > keep || !scheduled[0].Created.After(since) {
			return fmt.Errorf("it has %v", all)
		}
		return nil
	})
	return all
}

func awaitBackupFinding(t *testing.T, host *labtest.Host, text string) {
	t.Helper()
	labtest.Eventually(t, 3*time.Minute, "doctor to say "+text, func() error {
		if exam := host.Run("slipway", "doctor"); !strings.Contains(exam.Stdout, text) {
			return fmt.Errorf("%s", exam)
		}
		return nil
	})
}

func TestAScheduleFillsADirectoryAndOutlastsAFullDisk(t *testing.T) {
	const place = "/srv/backups"
	node := labtest.New(t).Node(1)
	node.Init("slipway", "--encrypt-secrets")
	node.Shell("mkdir " + place + "; mount -t tmpfs -o size=16m tmpfs " + place)
	others := []string{place + "/notes.txt", place + "/slipway1_20200101T000000Z_0123456789ab_node1_v1.31.4_scheduled.tar.gz"}
	for _, path := range others {
		node.WriteFile(path, "somebody else's")
	}
	node.Must("slipway", "backup", "create", place)
	schedule := []string{"slipway", "backup", "schedule", "--to", place, "--every=1m", "--keep=1"}
	since := time.Now().Add(-time.Second)
	node.Must(schedule...)
	wantSuccess(t, node.Run(with(schedule, "--output=json")...), `"changes": \[\]`)
	older := awaitBackup(t, node, place, since, 2)[0]

	node.Run("dd", "if=/dev/zero", "of="+place+"/ballast")
	awaitBackupFinding(t, node, "no space left on device")
	awaitBackupFinding(t, node, "is to get a backup every 1m0s")
	wantSuccess(t, node.Run("slipway", "backup", "verify", place+"/"+older.Name, "--restore-test"), `read [1-9]\d* Secrets`)
	metrics := node.Must("slipway", "doctor", "--output=prometheus").Stdout
	wantText(t, "the metrics", metrics, "slipway_backup_last_run_failed 1", `slipway_etcd_quota_bytes 2\.1`, `expiry_timestamp_seconds\{name="apiserver"\}`, "slipway_drift 0")
	check := exec.Command("promtool", "check", "metrics")
	check.Stdin = strings.NewReader(metrics)
	if said, err := check.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v: %s", err, said)
	}

	node.Must("rm", place+"/ballast")
	if all := awaitBackup(t, node, place, older.Created, 2); len(all) != 3 {
		t.Errorf("want the new one, the one made by hand and the other cluster's: %v", all)
	}
	wantPresence(t, node, true, others...)
	awaitBackupFinding(t, node, "gets one every 1m0s")

	// Each run is killed at a later point, and a sound archive is always left. One that finds the node's lock taken waits for it.
	node.Must("systemctl", "stop", "slipway-backup.timer", "slipway-backup.service")
	installKillable(t, node)
	for point := 1; ; point++ {
		node.Shell(`for name in $(ls ` + place + `/*_v1.37*_scheduled* | grep -v _20210101T); do mv $name $(echo $name | sed -E 's/_20[0-9]{6}T/_20210101T/'); done`)
		node.WriteFile(killLog, "")
		result, _ := runUntilKill(node, point, []string{"slipway", "backup", "scheduled"})
		node.Shell("slipway backup verify $(ls " + place + "/*_v1.37*_scheduled* | tail -1)")
		if result.Code != killedCode {
			wantSuccess(t, result, "found it whole")
			break
		}
	}
	node.Shell("rm " + place + "/*_v1.37*_scheduled*")
	wantOutput(t, node.Shell("flock /run/slipway.lock sleep 3 & sleep 1; slipway backup scheduled 2>&1"), "waiting for it to end", "found it whole")
	node.Must("slipway", "backup", "schedule", "--off")
	wantPresence(t, node, false, "/etc/systemd/system/slipway-backup.timer", "/etc/slipway/backup-schedule.json")
}

func TestAScheduleOutlastsItsBucketsFaults(t *testing.T) {
	l := labtest.New(t)
	store, node := serveBucket(t, l), l.Node(1)
	node.Init("slipway")
	node.WriteFile("/root/key.txt", backupIdentity)
	schedule := []string{"slipway", "backup", "schedule", "--to", s3Place, "--every=1m", "--keep=1"}
	wantRefusal(t, node.Run(withS3(schedule...)...), "would leave this host unencrypted")
	schedule = with(schedule, "--recipient", backupRecipient)
	wantRefusal(t, node.Run(with(schedule, "--s3-endpoint", s3Endpoint)...), "there is no key for S3")
	node.Must(withS3(schedule...)...)
	older := awaitBackup(t, node, s3Place, time.Time{}, 1)[0]

	store.revoked.Store(true)
	awaitBackupFinding(t, node, "the store refuses the credentials")
	store.drops.Store(1 << 20)
	store.revoked.Store(false)
	awaitBackupFinding(t, node, "cannot write "+s3Place)
	if all := listBackups(t, node, s3Place); !slices.Equal(all, []storedBackup{older}) {
		t.Errorf("after the faults the bucket has %v, want %v", all, older)
	}
	node.Must("systemctl", "stop", "slipway-backup.timer", "slipway-backup.service")
	awaitBackupFinding(t, node, "the timer for backups is off")

	// A few dropped connections only take time, in either direction.
	store.drops.Store(3)
	node.Must(withS3("slipway", "backup", "verify", s3Place, "--identity=/root/key.txt", "--restore-test")...)
	store.drops.Store(2)
	node.Must(withS3(schedule...)...)
	awaitBackup(t, node, s3Place, older.Created, 1)
	shown := node.Shell("journalctl -u slipway-backup && systemctl cat slipway-backup && kubectl get configmaps -A -o yaml && { slipway doctor || [ $? = 1 ]; }").Stdout
	if strings.Contains(shown, s3Secret) {
		t.Error("the secret has been shown")
	}
}

func TestAClusterComesBackElsewhereFromItsBucket(t *testing.T) {
	l := labtest.New(t)
	serveBucket(t, l)
	older, _ := bareBundles(l)
	hosts := []*labtest.Host{blankHost(l, 1), blankHost(l, 2), blankHost(l, 3)}
	o := newOperator(t, l, fmt.Sprintf(`apiFailover: true
encryptSecrets: true
podNetwork: flannel
bundle: %s
files: [{source: /root/s3, path: /etc/slipway/s3, role: control-plane}]
backup: {to: %q, every: 1m, keep: 2, recipients: [%s], s3: {endpoint: %q, credentialsFile: /etc/slipway/s3}}`, older, s3Place, backupRecipient, s3Endpoint),
		entry(1, "control-plane"), entry(2, "control-plane"), entry(3, "control-plane"))
	o.WriteFile("/root/s3", s3Credentials)
	o.WriteFile("/root/key.txt", backupIdentity)
	o.apply("schedule of backups")
	hosts[0].Must("kubectl", "create", "secret", "generic", "early", "--from-literal=value="+plainMarker)
	writer := hosts[0].StartWriter()
	writer.AwaitWrites(20)
	writer.Stop()

	// The node that made the last backup is lost, and another goes on.
	last := awaitBackup(t, o.Host, s3Place, time.Time{}, 2)[0]
	hosts[slices.IndexFunc(hosts, func(host *labtest.Host) bool { return host.Name() == last.Node })].PowerOff()
	awaitBackup(t, o.Host, s3Place, time.Now(), 2)
	for _, host := range hosts {
		host.Destroy()
	}

	first, worker := blankHost(l, 5), blankHost(l, 6)
	o.hosts = []string{entry(5, "control-plane"), entry(6, "worker")}
	restore := o.command("apply", "--restore-from", s3Place, "--s3-credentials-file=/root/s3", "--identity=/root/key.txt")
	wantExit(t, o.Run(slices.Concat(restore, []string{"--dry-run", "--exit-code"})...), 2, "Would create the cluster, from its backup")
	t.Log(o.Must(append(restore, "--yes")...))
	o.wantSettled()
	writer.Verify(first)
	wantSuccess(t, first.Run("kubectl", "get", "secret", "early", "--output=go-template={{.data.value | base64decode}}"), plainMarker)
	first.AwaitWorking(worker.Name(), time.Now())
	worker.AwaitDNS("10.96.0.10")
	wantExit(t, first.Run("sh", "-c", "ls /var/cache/slipway | grep backup-"), 1)
	wantExit(t, first.Run("grep", "-r", "AGE-SECRET-KEY", "/etc/slipway", "/etc/kubernetes", "/root"), 1)
}

func TestALargeBackupToABucketTakesLittleMemory(t *testing.T) {
	const limit = 150e6 / 1024
	l := labtest.Alone(t)
	serveBucket(t, l)
	node := l.Node(1)
	node.Init("slipway", "--skip-phases", "addon")
	backupFill(t, l, node, 1000)
	result := node.Must(withS3("bash", "-c", backupGauge, "gauge", "slipway", "backup", "create", s3Place, "--recipient", backupRecipient)...)
	var peak, anonymous float64
	if _, err := fmt.Sscan(result.Stdout, &peak, &anonymous); err != nil || anonymous == 0 || peak > limit {
		t.Errorf("want a peak below 150 MB: %s", result)
	}
	wantSuccess(t, node.Run(withS3("slipway", "backup", "list", s3Place)...), `1\d\d\d\.\d MB`)
	t.Logf("peak RSS %.0f MiB, anonymous %.0f MiB, %.1f s", peak/1024, anonymous/1024, result.Duration.Seconds())
}
