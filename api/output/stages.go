package output

// Progress is how far work in stages has come in a cluster.
type Progress struct {
	// Command goes on with it.
	Command string   `json:"command"`
	Stages  []string `json:"stages"`
	// Stage is the one that is open.
	Stage string `json:"stage"`
	// Lagging nodes have yet to reach it. LeftOut are those that it does not wait for.
	Lagging []string `json:"lagging"`
	LeftOut []string `json:"leftOut,omitempty"`
	// WaitsFor is the flag that opens the next stage, if nothing else is missing.
	WaitsFor string `json:"waitsFor,omitempty"`
}

// StagedResult is what `certs rotate-ca`, `secrets encrypt`, `secrets rotate-key` and `move` print.
type StagedResult struct {
	Header
	DryRun  bool     `json:"dryRun"`
	Changes []Change `json:"changes"`
	// Question is what a real run would ask before it begins the work, or a stage that needs a flag. Only a dry run has it.
	Question string `json:"question,omitempty"`
	// Notes say what is left for the operator to do.
	Notes []string `json:"notes,omitempty"`
	// Unfinished is left out once the work has ended.
	Unfinished *Progress `json:"unfinished,omitempty"`
}

// SecretsStatus is what `secrets status` prints.
type SecretsStatus struct {
	Header
	// Config is the API server's encryption config, or "". Managed means that it is slipway's.
	Config  string `json:"config,omitempty"`
	Managed bool   `json:"managed"`
	// Keys are those of the config, the one that writes first, and then any other that etcd shows.
	Keys       []SecretKey `json:"keys"`
	Unfinished *Progress   `json:"unfinished,omitempty"`
}

// SecretKey is one way in which Secrets are stored.
type SecretKey struct {
	// Provider is "identity" for no encryption.
	Provider string `json:"provider"`
	Name     string `json:"name,omitempty"`
	Writes   bool   `json:"writes"`
	Reads    bool   `json:"reads"`
	Secrets  int    `json:"secrets"`
}
