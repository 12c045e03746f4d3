package output

// ApplyResult is what `apply` prints once it has a plan. The phase of each change is the name of its host.
type ApplyResult struct {
	Header
	DryRun  bool          `json:"dryRun"`
	Changes []Change      `json:"changes"`
	Hosts   []HostOutcome `json:"hosts"`
	// Notes say what stays as it is, such as a Node that the file lacks.
	Notes      []string `json:"notes,omitempty"`
	Kubeconfig string   `json:"kubeconfig,omitempty"`
	// Error is set if the command exits with 1.
	Error *Error `json:"error,omitempty"`
}

// HostState is where a host stands after a run.
type HostState string

// The states of a host.
const (
	HostDone    HostState = "done"
	HostPending HostState = "pending"
	HostFailed  HostState = "failed"
)

// HostOutcome is where one host stands.
type HostOutcome struct {
	Name      string    `json:"name"`
	SSH       string    `json:"ssh"`
	State     HostState `json:"state"`
	Remaining []string  `json:"remaining"`
	Problem   string    `json:"problem,omitempty"`
}

// ClusterStatus is what `status` prints.
type ClusterStatus struct {
	Header
	// Version is that of the cluster's stored config. Without it, APIProblem says why, unless there is no cluster.
	Version    string `json:"version,omitempty"`
	APIProblem string `json:"apiProblem,omitempty"`
	// EtcdHasQuorum is nil if no host could list etcd's members.
	EtcdHasQuorum *bool `json:"etcdHasQuorum,omitempty"`
	// Refusal is why `apply` would change nothing.
	Refusal string `json:"refusal,omitempty"`
	// Unfinished is work in stages that is under way.
	Unfinished *Progress    `json:"unfinished,omitempty"`
	Nodes      []NodeStatus `json:"nodes"`
}

// NodeState is what a machine is to the cluster.
type NodeState string

// The states of a machine.
const (
	NodeMember      NodeState = "member"
	NodeBlank       NodeState = "blank"
	NodeUnreachable NodeState = "unreachable"
	NodeUnlisted    NodeState = "unlisted"
)

// NodeStatus is one host, or a Node that the file lacks. What is not known is left out.
type NodeStatus struct {
	Name  string    `json:"name"`
	SSH   string    `json:"ssh,omitempty"`
	Role  string    `json:"role"`
	State NodeState `json:"state"`
	// ControlPlane and Kubelet are versions.
	ControlPlane string      `json:"controlPlaneVersion,omitempty"`
	Kubelet      string      `json:"kubeletVersion,omitempty"`
	Ready        *bool       `json:"ready,omitempty"`
	Cordoned     bool        `json:"cordoned"`
	Etcd         *EtcdMember `json:"etcd,omitempty"`
	// APIServers are what its proxy for API failover sees, the one that it prefers first.
	APIServers []FailoverServer `json:"apiServers,omitempty"`
	// FirstExpiry is the certificate that expires first.
	FirstExpiry *Expiry `json:"firstExpiry,omitempty"`
	// Drift is what `apply` would do to it.
	Drift      []string  `json:"drift,omitempty"`
	DriftKnown bool      `json:"driftKnown"`
	Problems   []Finding `json:"problems,omitempty"`
	// Warnings are those about its scheduled backups.
	Warnings []Finding `json:"warnings,omitempty"`
}
