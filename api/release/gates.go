package release

// Gate is one of kubeadm's own feature gates.
type Gate string

// The gates that some version in the table knows.
const (
	ControlPlaneKubeletLocalMode     Gate = "ControlPlaneKubeletLocalMode"
	NodeLocalCRISocket               Gate = "NodeLocalCRISocket"
	WaitForAllControlPlaneComponents Gate = "WaitForAllControlPlaneComponents"
	EtcdLearnerMode                  Gate = "EtcdLearnerMode"
	PublicKeysECDSA                  Gate = "PublicKeysECDSA"
	RootlessControlPlane             Gate = "RootlessControlPlane"
)

// GateState is what a version does with a gate.
type GateState int

// The life of a gate.
const (
	// Unknown gates cannot be set, and are off.
	Unknown GateState = iota
	Off
	On
	// Locked gates can only be set to true.
	Locked
	// Graduated gates cannot be set any more, and are on.
	Graduated
)

// GateOn reports whether a gate is on, given the user's settings.
func (r Release) GateOn(gate Gate, settings map[string]bool) bool {
	state := r.Gates[gate]
	if value, isSet := settings[string(gate)]; isSet && (state == Off || state == On) {
		return value
	}
	return state >= On
}

// KnowsGate reports whether this version's kubeadm accepts the gate in a config.
func (r Release) KnowsGate(gate Gate) bool {
	state := r.Gates[gate]
	return state != Unknown && state != Graduated
}
