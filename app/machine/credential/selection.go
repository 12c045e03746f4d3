package credential

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

// Selection picks the credentials of a control-plane node that are to be renewed with new keys.
type Selection struct {
	Cluster *api.ClusterConfiguration
	// Only names one credential, or is "" for all.
	Only string
	// Within spares the certificates that are valid for longer, unless it is zero.
	Within time.Duration
	// OtherCA means that the certificates directory may not be this node's, whose kubeconfigs must then stay.
	OtherCA bool
}

// Credentials lists what is picked by name, however long it is valid.
func (s Selection) Credentials() []Credential {
	return slices.DeleteFunc(ControlPlane(s.Cluster), func(c Credential) bool { return s.Only != "" && c.Name != s.Only })
}

// Renewed reads and signs everything, and writes nothing.
func (s Selection) Renewed(h *host.Host) (forKubelet, others []host.File, err error) {
	chosen := s.Credentials()
	if len(chosen) == 0 {
		return nil, nil, fmt.Errorf("there is no %s certificate, since the cluster's etcd is external", s.Only)
	}
	if others, err = s.renewals(h, chosen); err != nil {
		return nil, nil, err
	}
	forKubelet, err = s.reviveKubelet(h)
	return forKubelet, others, err
}

func (s Selection) renewals(h *host.Host, chosen []Credential) (files []host.File, err error) {
	dir, found := pki.Dir(s.Cluster.CertificatesDir), false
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

func (s Selection) renewal(h *host.Host, c Credential, cert *x509.Certificate) ([]host.File, error) {
	if s.Within > 0 && time.Until(cert.NotAfter) > s.Within {
		h.Log.Infof("Keeping %s, which is valid until %s", c.Path, cert.NotAfter.Format(time.DateOnly))
		return nil, nil
	}
	files, err := c.Renewed(h, s.Cluster, Renewal{NewKey: true, OwnOnly: s.OtherCA && c.KeyPath == ""})
	if errors.Is(err, ErrNotOurs) {
		h.Log.Warnf("%v", err)
		return nil, nil
	}
	return files, err
}

// reviveKubelet renews the kubelet's certificate once it has expired, and the kubelet no longer can.
func (s Selection) reviveKubelet(h *host.Host) ([]host.File, error) {
	// A kubelet may authenticate in other ways.
	cert, _ := KubeletClient.Read(h)
	if s.Only != "" || cert == nil || time.Now().Before(cert.NotAfter) {
		return nil, nil
	}
	return s.renewal(h, KubeletClient, cert)
}
