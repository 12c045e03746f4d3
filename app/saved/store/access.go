package store

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/pki"
)

// Access is how a bucket is reached. It may hold a secret, so it is never printed.
type Access struct {
	// Endpoint is Amazon's if it is empty.
	Endpoint string `json:"endpoint,omitempty"`
	Region   string `json:"region,omitempty"`
	CABundle string `json:"caBundle,omitempty"`
	// CredentialsFile and Profile count if there is no KeyID. The file is read at each run.
	CredentialsFile string `json:"credentialsFile,omitempty"`
	Profile         string `json:"profile,omitempty"`
	KeyID           string `json:"keyID,omitempty"`
	Secret          string `json:"secret,omitempty"`
	SessionToken    string `json:"sessionToken,omitempty"`
}

// OrAt gives the store's place to an access for which no flag or variable has named one.
func (a Access) OrAt(endpoint, region string) Access {
	if a.Endpoint == "" {
		a.Endpoint, a.Region = endpoint, cmp.Or(a.Region, region)
	}
	return a
}

// WithEnvironment fills in what flags have left open from AWS's usual variables. A file that a flag names wins over a key there.
func (a Access) WithEnvironment() Access {
	a.Endpoint = cmp.Or(a.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
	a.Region = cmp.Or(a.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	a.CABundle, a.Profile = cmp.Or(a.CABundle, os.Getenv("AWS_CA_BUNDLE")), os.Getenv("AWS_PROFILE")
	if a.CredentialsFile == "" {
		home, _ := os.UserHomeDir()
		a.KeyID, a.Secret, a.SessionToken = os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN")
		a.CredentialsFile = cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), filepath.Join(cmp.Or(home, "/root"), ".aws/credentials"))
	}
	// A timer runs in another directory.
	for _, path := range []*string{&a.CABundle, &a.CredentialsFile} {
		if whole, err := filepath.Abs(*path); err == nil && *path != "" {
			*path = whole
		}
	}
	return a
}

const credentialsAdvice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a file with --s3-credentials-file; for a schedule, then run `slipway backup schedule` again"

func (a Access) client(h *host.Host) (*minio.Client, error) {
	endpoint, err := url.Parse(cmp.Or(a.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http" || endpoint.Host == "" || endpoint.User != nil {
		return nil, report.Usage.WithFix(errors.New("the S3 endpoint is not a URL with only a host"), "write it like https://s3.example.com:9000")
	}
	options := &minio.Options{Secure: endpoint.Scheme == "https", Region: a.Region, Creds: credentials.NewStaticV4(a.KeyID, a.Secret, a.SessionToken)}
	if a.KeyID == "" {
		options.Creds = credentials.NewFileAWSCredentials(h.Path(a.CredentialsFile), a.Profile)
	}
	// The library's own error may quote a line of the file.
	if found, err := options.Creds.GetWithContext(nil); err != nil || found.AccessKeyID == "" || found.SecretAccessKey == "" {
		return nil, report.WithFix(fmt.Errorf("there is no key for S3, in the environment or in the profile %s of %s", cmp.Or(a.Profile, "default"), a.CredentialsFile), credentialsAdvice)
	}
	transport, err := minio.DefaultTransport(options.Secure)
	if err == nil && a.CABundle != "" {
		transport.TLSClientConfig, err = pki.ClientTLS(h, a.CABundle, "", "")
	}
	if options.Transport = transport; err != nil {
		return nil, err
	}
	return minio.New(endpoint.Host, options)
}
