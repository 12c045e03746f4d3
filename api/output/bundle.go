package output

// Bundle is what `bundle inspect` prints.
type Bundle struct {
	Header
	BundleOf
	Files  []BundleFile  `json:"files"`
	Images []BundleImage `json:"images"`
}

// BundleOf says which software a bundle holds. Only the version of Kubernetes begins with a v.
type BundleOf struct {
	KubernetesVersion string `json:"kubernetesVersion"`
	Architecture      string `json:"architecture"`
	ContainerdVersion string `json:"containerdVersion"`
	RuncVersion       string `json:"runcVersion"`
	CNIPluginsVersion string `json:"cniPluginsVersion"`
}

// BundleFile is a program, or a part of an image.
type BundleFile struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// Source is where a program's publisher has it, or "local" for a file that the user gave.
	Source string `json:"source,omitempty"`
}

// BundleImage is an image for one architecture.
type BundleImage struct {
	Name      string `json:"name"`
	MediaType string `json:"mediaType"`
	// Digest is that of the image's manifest.
	Digest string `json:"digest"`
}
