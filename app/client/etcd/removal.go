package etcd

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"slipway/app/base/report"
)

// HexID is the member's ID as etcd's own tools print it.
func (m Member) HexID() string { return strconv.FormatUint(m.ID, 16) }

// Named returns the members with that name or ID. Etcd does not keep names unique.
func (ms Members) Named(name string) Members {
	return slices.DeleteFunc(slices.Clone(ms), func(m Member) bool { return m.Label() != name && m.HexID() != name })
}

// Labels lists the members for people.
func (ms Members) Labels() string {
	labels := make([]string, len(ms))
	for i, member := range ms {
		labels[i] = member.Label()
	}
	return strings.Join(labels, ", ")
}

// CheckRemovable fails if the cluster cannot agree to lose the member, or would have no quorum afterwards.
// The members come from Examine.
func (ms Members) CheckRemovable(member Member) error {
	rest := ms.Without(member.ID).Voters()
	switch {
	case !ms.HasQuorum():
		return ms.Unhealthy()
	case len(rest) == 0:
		return report.WithFix(errors.New(member.Label()+" is etcd's only voting member"), "to give the cluster up, run `slipway reset` on it")
	case !rest.HasQuorum():
		unhealthy := slices.DeleteFunc(slices.Clone(rest), func(m Member) bool { return m.Problem == nil })
		return report.WithFix(fmt.Errorf("removing %s would cost etcd its quorum: of the %d voters left, %d must be healthy and only %d would be",
			member.Label(), len(rest), rest.Quorum(), len(rest.Healthy())), "first revive or remove %s", unhealthy.Labels())
	}
	return nil
}
