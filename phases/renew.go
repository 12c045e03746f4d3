package phases

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway/api"
	"slipway/app/credential"
	"slipway/app/host"
	"slipway/app/kubeconfig"
	"slipway/app/pki"
	"slipway/app/report"
	"slipway/app/rollout"
)

// Renew issues a control-plane node's certificates again. It needs no API.
type Renew struct {
	Node *api.Node
	// Only names one credential, or is "" for all.
	Only string
	// Within spares the certificates that are valid for longer, unless it is zero.
	Within  time.Duration
	Restart bool
	// OtherCA means that the certificates directory may not be this node's, whose kubeconfigs must then stay.
	OtherCA bool
}

// Run renews, and then restarts whatever is older than its certificates, even if an earlier run renewed those.
func (s *Renew) Run(ctx context.Context, h *host.Host) error {
	chosen := slices.DeleteFunc(credential.ControlPlane(&s.Node.Cluster), func(c credential.Credential) bool { return s.Only != "" && c.Name != s.Only })
	if len(chosen) == 0 {
		return fmt.Errorf("there is no %s certificate, since the cluster's etcd is external", s.Only)
	}
	files, err := s.renewals(h, chosen)
	if err != nil {
		return err
	}
	kubeletFiles, err := s.reviveKubelet(h)
	if err != nil {
		return err
	}
	// Etcd reads its files for each connection, so with these in place it can be asked about its quorum.
	// An interrupt must not come between a key and its certificate.
	if err := h.WriteFiles(context.WithoutCancel(ctx), slices.Concat(kubeletFiles, files)); err != nil {
		return err
	}
	if !s.Restart {
		if len(files) > 0 {
			h.Log.Infof("The components use the new certificates once they restart; --restart does that")
		}
		return nil
	}
	restart := rollout.Rollout{Node: s.Node, RestartKubelet: kubeletFiles != nil, Timeout: s.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration}
	for _, c := range chosen {
		restart.Triggers = append(restart.Triggers, c.Path)
	}
	// With nothing to do, a timer must not start a kubelet that somebody has stopped.
	idle := len(files)+len(kubeletFiles) == 0 && !rollout.CutShort(h)
	if affected, err := restart.Affected(ctx, h); err != nil || idle && len(affected) == 0 {
		return err
	}
	return restart.Apply(ctx, h)
}

// renewals reads and signs everything before anything is written.
func (s *Renew) renewals(h *host.Host, chosen []credential.Credential) (files []host.File, err error) {
	dir, found := pki.Dir(s.Node.Cluster.CertificatesDir), false
	for _, c := range chosen {
		cert, err := c.Read(h)
		if err != nil {
			return nil, report.WithFix(err, "move it aside, and make a new one with `slipway init phase`")
		}
		if cert == nil {
			h.Log.Infof("There is no %s", c.Path)
			found = found || c.Name == kubeconfig.SuperAdmin && s.Only != ""
			continue
		}
		found = true
		renewed, err := s.renewal(h, c, cert)
		if err != nil {
			return nil, err
		}
		files = append(files, renewed...)
	}
	if !found {
		return nil, report.WithFix(errors.New("found no certificate to renew in "+string(dir)), "run this on a control-plane node, or name the directory with --cert-dir")
	}
	return files, nil
}

func (s *Renew) renewal(h *host.Host, c credential.Credential, cert *x509.Certificate) ([]host.File, error) {
	if s.Within > 0 && time.Until(cert.NotAfter) > s.Within {
		h.Log.Infof("Keeping %s, which is valid until %s", c.Path, cert.NotAfter.Format(time.DateOnly))
		return nil, nil
	}
	ca, err := pki.Dir(s.Node.Cluster.CertificatesDir).Authority(h, c.Issuer)
	switch {
	case err != nil:
		return nil, err
	case ca.Key == nil:
		h.Log.Warnf("cannot renew %s: its CA is external; have that sign what `slipway certs generate-csr` writes", c.Path)
		return nil, nil
	case time.Now().After(ca.Bundle[0].NotAfter):
		return nil, report.WithFix(fmt.Errorf("the CA %s expired on %s, so nothing that it signs is valid", ca.File, ca.Bundle[0].NotAfter.Format(time.DateOnly)),
			"replace the CA's certificate first; see docs/certificates.md")
	case s.OtherCA && c.KeyPath == "" && !issuedBy(ca, cert):
		h.Log.Warnf("keeping %s, which is from another CA than the one in %s", c.Path, s.Node.Cluster.CertificatesDir)
		return nil, nil
	}
	return c.Renewed(h, credential.Renewal{CA: ca, Validity: s.Node.Cluster.CertificateValidityPeriod.Duration, NewKey: s.Node.Cluster.KeyAlgorithm()})
}

func issuedBy(ca *pki.Authority, cert *x509.Certificate) bool {
	return ca.Issued([]*x509.Certificate{cert}) == nil
}

// reviveKubelet renews the kubelet's certificate once it has expired, and the kubelet no longer can.
func (s *Renew) reviveKubelet(h *host.Host) ([]host.File, error) {
	// A kubelet may authenticate in other ways.
	cert, _ := credential.KubeletClient.Read(h)
	if s.Only != "" || cert == nil || time.Now().Before(cert.NotAfter) {
		return nil, nil
	}
	return s.renewal(h, credential.KubeletClient, cert)
}
