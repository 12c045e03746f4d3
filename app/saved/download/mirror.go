package download

import (
	"fmt"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/app/base/report"
)

// Mirrors maps a publisher's host, with or without the start of a path, to what stands in for it: a URL, or a local directory.
type Mirrors map[string]*url.URL

// ParseMirrors reads pairs such as dl.k8s.io=https://mirror.example.com/k8s. A target with no scheme is a directory if it begins with / or . and otherwise a host.
func ParseMirrors(pairs map[string]string) (Mirrors, error) {
	mirrors := Mirrors{}
	for origin, target := range pairs {
		origin = strings.TrimSuffix(strings.TrimPrefix(origin, "https://"), "/")
		if strings.HasPrefix(target, "/") || strings.HasPrefix(target, ".") {
			dir, err := filepath.Abs(target)
			if err != nil {
				return nil, err
			}
			mirrors[origin] = &url.URL{Scheme: "file", Path: dir}
			continue
		}
		parsed, err := url.Parse(lo.Ternary(strings.Contains(target, "://"), target, "https://"+target))
		if err != nil || parsed.Host == "" || parsed.Scheme != "https" && parsed.Scheme != "http" {
			// The target is not quoted, since it may hold a password.
			return nil, report.Usage.WithFix(fmt.Errorf("--mirror: the mirror of %s is neither a URL nor a directory", origin),
				"write it as %[1]s=https://HOST/PATH or %[1]s=/DIRECTORY", origin)
		}
		mirrors[origin] = parsed
	}
	return mirrors, nil
}

// URL returns where to ask for a location, which is a host and a path.
func (m Mirrors) URL(location string) *url.URL {
	for origin := location; origin != "."; origin = path.Dir(origin) {
		if mirror := m[origin]; mirror != nil {
			return mirror.JoinPath(strings.TrimPrefix(location, origin))
		}
	}
	host, rest, _ := strings.Cut(location, "/")
	return &url.URL{Scheme: "https", Host: host, Path: "/" + rest}
}

// check refuses a mirror that nothing would use, since a slip in its name would send requests to the publisher.
func (m Mirrors) check(files, images []string) error {
	for _, origin := range slices.Sorted(maps.Keys(m)) {
		below := func(location string) bool { return strings.HasPrefix(location, origin+"/") }
		if slices.ContainsFunc(images, below) && m[origin].Scheme == "file" {
			return report.Usage.WithFix(fmt.Errorf("--mirror: %s is a registry, and a directory cannot stand in for it", origin),
				"name another registry, or give each image with --file IMAGE=ARCHIVE")
		}
		if all := slices.Concat(files, images); !slices.ContainsFunc(all, below) {
			hosts := lo.Uniq(lo.Map(all, func(location string, _ int) string { return strings.Split(location, "/")[0] }))
			return report.Usage.WithFix(fmt.Errorf("--mirror: nothing comes from %q", origin), "name one of %s", strings.Join(hosts, ", "))
		}
	}
	return nil
}
