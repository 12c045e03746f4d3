package output

import "fmt"

// DoctorReport is what `doctor` prints. Causes come before their effects.
type DoctorReport struct {
	APIVersion   string    `json:"apiVersion"`
	Node         string    `json:"node"`
	ControlPlane bool      `json:"controlPlane"`
	Problems     int       `json:"problems"`
	Findings     []Finding `json:"findings"`
}

// Finding is one statement about the node. Each warning and problem has a Fix.
type Finding struct {
	Check    string   `json:"check"`
	Status   Status   `json:"status"`
	Message  string   `json:"message"`
	Evidence []string `json:"evidence,omitempty"`
	Fix      string   `json:"fix,omitempty"`
}

// Status is how much a finding matters: ok, unknown, warning or problem.
type Status string

// WithFix returns the finding with the next step.
func (f Finding) WithFix(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}
