package download

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/distribution/reference"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/samber/lo"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/content"
	layout "oras.land/oras-go/v2/content/oci"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"

	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/saved/bundle"
)

// imageSource is a repository of a registry, or an archive, and the reference of one image in it.
type imageSource struct {
	target    oras.ReadOnlyTarget
	reference string
	// save returns the path of a local copy of a layer or a config.
	save func(oci.Descriptor) (string, error)
}

// addImage takes the one manifest of an image that is for the bundle's architecture, with all its parts.
func (j *job) addImage(ctx context.Context, name string) error {
	open := lo.Ternary(j.Files[name] == "", j.inRegistry, j.inArchive)
	source, err := open(ctx, name)
	if err != nil {
		return err
	}
	var found oci.Descriptor
	var text []byte
	err = retry(ctx, j.Log, name, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, stallTime, errStalled)
		defer cancel()
		if _, err := source.target.Resolve(ctx, source.reference); err != nil {
			return false, err
		}
		options := oras.DefaultFetchBytesOptions
		options.TargetPlatform = &oci.Platform{OS: "linux", Architecture: j.Architecture}
		if found, text, err = oras.FetchBytes(ctx, source.target, source.reference, options); errors.Is(err, errdef.ErrNotFound) {
			return false, wait.Fatal(report.DownloadFailed.WithFix(fmt.Errorf("it has no build for linux/%s", j.Architecture), "check --arch, or name an image that has one"))
		}
		return false, err
	})
	if err != nil {
		return err
	}
	var manifest oci.Manifest
	if err := json.Unmarshal(text, &manifest); err != nil {
		return err
	}
	local := filepath.Join(j.dir, found.Digest.Encoded())
	if err := j.Quietly().WriteFile(ctx, host.Secret(local, text)); err != nil {
		return err
	}
	j.listBlob(found, local)
	for _, part := range append(manifest.Layers, manifest.Config) {
		if err := part.Digest.Validate(); err != nil {
			return err
		}
		if local, err = source.save(part); err != nil {
			return err
		}
		j.listBlob(part, local)
	}
	j.manifest.Images = append(j.manifest.Images, output.BundleImage{Name: name, MediaType: found.MediaType, Digest: found.Digest.String()})
	return nil
}

func (j *job) listBlob(blob oci.Descriptor, local string) {
	j.list(output.BundleFile{Path: bundle.BlobPath(blob.Digest), Size: blob.Size, SHA256: blob.Digest.Encoded()}, local)
}

func (j *job) inRegistry(ctx context.Context, name string) (imageSource, error) {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return imageSource{}, err
	}
	at := j.Mirrors.URL(named.Name())
	client := &auth.Client{Cache: auth.NewCache(), Credential: credentialFor(at)}
	repository := &remote.Repository{
		Client: client, PlainHTTP: at.Scheme == "http",
		Reference: registry.Reference{Registry: at.Host, Repository: strings.Trim(at.Path, "/")},
	}
	blobs := &url.URL{Scheme: at.Scheme, Host: repository.Reference.Host(), Path: "/v2/" + repository.Reference.Repository + "/blobs"}
	return imageSource{
		target: repository,
		// What follows the name is :TAG or @DIGEST.
		reference: name[len(named.Name())+1:],
		save: func(blob oci.Descriptor) (string, error) {
			ctx := auth.AppendRepositoryScope(ctx, repository.Reference, auth.ActionPull)
			return j.get(ctx, client.Do, blobs.JoinPath(blob.Digest.String()), blob.Digest.Encoded(), name)
		},
	}, nil
}

// credentialFor returns the login in a mirror's URL, or else what `docker login` has stored.
func credentialFor(at *url.URL) auth.CredentialFunc {
	if password, given := at.User.Password(); given {
		return auth.StaticCredential(at.Host, auth.Credential{Username: at.User.Username(), Password: password})
	}
	store, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
	if err != nil {
		// Public images need no login, also for a user who has no home directory.
		return nil
	}
	return credentials.Credential(store)
}

// inArchive finds the image by its name or its tag, or takes the only one.
func (j *job) inArchive(ctx context.Context, name string) (imageSource, error) {
	const fix = "give an OCI archive with that image, as `docker save`, `ctr images export` and `skopeo copy` to oci-archive: make"
	store, err := layout.NewFromTar(ctx, j.Path(j.Files[name]))
	if err != nil {
		return imageSource{}, report.Usage.WithFix(fmt.Errorf("it is not an OCI archive: %w", err), fix)
	}
	var tags []string
	// Only the function can fail the listing.
	_ = store.Tags(ctx, "", func(page []string) error { tags = append(tags, page...); return nil })
	tag, _ := lo.Find(tags, func(tag string) bool { return tag == name || strings.HasSuffix(name, ":"+tag) })
	if tag == "" && len(tags) != 1 {
		return imageSource{}, report.Usage.WithFix(fmt.Errorf("the archive's tags are %q", tags), fix)
	}
	save := func(blob oci.Descriptor) (string, error) {
		local := filepath.Join(j.dir, blob.Digest.Encoded())
		return local, j.Quietly().WriteStream(ctx, local, host.Private, func(w io.Writer) error {
			stored, err := store.Fetch(ctx, blob)
			if err != nil {
				return report.Usage.WithFix(err, fix)
			}
			defer stored.Close()
			verified := content.NewVerifyReader(stored, blob)
			if _, err := io.Copy(w, verified); err != nil {
				return err
			}
			return verified.Verify()
		})
	}
	return imageSource{target: store, reference: cmp.Or(tag, tags[0]), save: save}, nil
}
