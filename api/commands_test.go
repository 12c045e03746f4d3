package api

import "testing"

func TestImagesArePulledOneAtATimeOnlyOnRequest(t *testing.T) {
	for given, want := range map[*bool]bool{nil: false, new(false): false, new(true): true} {
		registration, upgrade := NodeRegistration{ImagePullSerial: given}, UpgradeNode{ImagePullSerial: given}
		// A config may get its defaults more than once.
		for range 2 {
			registration.setDefaults()
			upgrade.setDefaults()
		}
		if registration.PullsSerially() != want || upgrade.PullsSerially() != want {
			t.Errorf("serial is %t at a setup and %t in an upgrade, want %t", registration.PullsSerially(), upgrade.PullsSerially(), want)
		}
		if given == nil && !*registration.ImagePullSerial {
			t.Error("the default that is printed is not kubeadm's")
		}
	}
}
