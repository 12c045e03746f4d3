package lab

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"sync/atomic"
)

// site is a network of hosts. Sites have the same names and addresses, and cannot reach each other.
// A run begins with site 0.
type site int

var lastSite atomic.Int32

// NewSite returns a further network within this run, on which a test can work beside others.
// Closing it destroys its hosts, and leaves the lab held.
func (l *Lab) NewSite() (*Lab, error) {
	added := &Lab{cache: l.cache, site: site(lastSite.Add(1))}
	added.release = func() error {
		return errors.Join(destroyHosts(added.site.label("*")), deleteNetns(added.site.switchNetns()))
	}
	if err := added.site.createSwitch(); err != nil {
		return nil, errors.Join(err, added.Close())
	}
	return added, nil
}

// label makes a name that is unique on the machine of one that is unique in the site.
func (s site) label(name string) string {
	if s == 0 {
		return name
	}
	return fmt.Sprintf("site%d-%s", s, name)
}

// switchNetns holds the bridge that joins the hosts. It routes between their
// pod ranges and silently drops everything bound elsewhere.
func (s site) switchNetns() string { return netnsPrefix + s.label("switch") }

func (s site) recordPath(number int) string {
	return recordsDir + "/" + s.label(strconv.Itoa(number)) + ".json"
}

func deleteSwitches() error {
	paths, err := filepath.Glob(netnsPath(netnsPrefix + "*switch"))
	for _, path := range paths {
		err = errors.Join(err, deleteNetns(filepath.Base(path)))
	}
	return err
}
