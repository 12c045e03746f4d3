package cmd_test

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/client-go/tools/clientcmd"
)

var scriptCommands = map[string]func(*testscript.TestScript, bool, []string){
	// tree DIR prints the path, mode, hash and time of each file.
	"tree": positive(1, func(ts *testscript.TestScript, args []string) {
		files, err := filesBelow(ts.MkAbs(args[0]))
		ts.Check(err)
		// Asking for the stream clears it, even if there is no file.
		stdout := ts.Stdout()
		for _, path := range slices.Sorted(maps.Keys(files)) {
			file := files[path]
			fmt.Fprintf(stdout, "%s %o %.6x %d\n", path, file.mode, sha256.Sum256([]byte(file.data)), file.changed)
		}
	}),
	// describe FILE prints a line for the certificate or request in a PEM file or kubeconfig.
	"describe": positive(1, func(ts *testscript.TestScript, args []string) {
		description, err := describe(ts.ReadFile(args[0]))
		ts.Check(err)
		fmt.Fprintln(ts.Stdout(), description)
	}),
	// concat TO FROM... joins files.
	"concat": positive(2, func(ts *testscript.TestScript, args []string) {
		var text string
		for _, from := range args[1:] {
			text += ts.ReadFile(from)
		}
		ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o600))
	}),
	// with TO FROM LINE... copies a file and adds lines, which extend its last document.
	"with": positive(2, func(ts *testscript.TestScript, args []string) {
		ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(ts.ReadFile(args[1])+strings.Join(args[2:], "\n")+"\n"), 0o600))
	}),
	// powershell FILE saves a file again as UTF-16 with CRLF.
	"powershell": positive(1, func(ts *testscript.TestScript, args []string) {
		text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(ts.ReadFile(args[0]), "\n", "\r\n"))
		ts.Check(err)
		ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o600))
	}),
}

func positive(least int, run func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < least {
			ts.Fatalf("this command takes no ! and at least %d arguments", least)
		}
		run(ts, args)
	}
}

type storedFile struct {
	data    string
	mode    fs.FileMode
	changed int64
}

// filesBelow returns the files of a machine, but for the lock, by their paths there.
func filesBelow(root string) (map[string]storedFile, error) {
	files := map[string]storedFile{}
	return files, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == "slipway.lock" {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		data, err := os.ReadFile(path)
		files[strings.TrimPrefix(path, root)] = storedFile{string(data), info.Mode().Perm(), info.ModTime().UnixNano()}
		return err
	})
}

// describe leaves out what is random: keys, serial numbers and the time of day.
func describe(text string) (string, error) {
	if strings.Contains(text, "client-certificate-data") {
		config, err := clientcmd.Load([]byte(text))
		if err != nil {
			return "", err
		}
		current := config.Contexts[config.CurrentContext]
		description, err := describe(string(config.AuthInfos[current.AuthInfo].ClientCertificateData))
		return description + " server=" + config.Clusters[current.Cluster].Server, err
	}
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return "", fmt.Errorf("no PEM in %.40q", text)
	}
	switch block.Type {
	case "CERTIFICATE":
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("subject=%s issuer=%s key=%s names=%s addresses=%s days=%d", cert.Subject, cert.Issuer, cert.PublicKeyAlgorithm,
			cert.DNSNames, cert.IPAddresses, time.Until(cert.NotAfter).Round(24*time.Hour)/(24*time.Hour)), nil
	case "CERTIFICATE REQUEST":
		request, err := x509.ParseCertificateRequest(block.Bytes)
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("subject=%s key=%s names=%s addresses=%s", request.Subject, request.PublicKeyAlgorithm, request.DNSNames, request.IPAddresses), request.CheckSignature()
	}
	return block.Type, nil
}
