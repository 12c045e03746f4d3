package doctor

import (
	"fmt"
	"strings"

	"slipway/app/report"
)

// FormatVersion changes when a field of Report is removed or changes its meaning.
const FormatVersion = "doctor.slipway/v1"

// Status is how much a finding matters.
type Status string

// The statuses. Only a Problem fails the examination.
const (
	OK Status = "ok"
	// Unknown is what another finding kept from being examined.
	Unknown Status = "unknown"
	Warning Status = "warning"
	Problem Status = "problem"
)

// Report is the result of an examination. Causes come before their effects.
type Report struct {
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

func found(status Status, format string, args ...any) Finding {
	return Finding{Status: status, Message: report.Redact(fmt.Sprintf(format, args...))}
}

func (f Finding) fix(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}

// orOK returns the findings, or says that all is well if there are none.
func orOK(findings []Finding, format string, args ...any) []Finding {
	if len(findings) > 0 {
		return findings
	}
	return []Finding{found(OK, format, args...)}
}

// Text renders the report for people.
func (r Report) Text() string {
	var text strings.Builder
	width := 0
	for _, finding := range r.Findings {
		width = max(width, len(finding.Check))
	}
	const indent = "         "
	for _, finding := range r.Findings {
		status := string(finding.Status)
		if finding.Status == Problem || finding.Status == Warning {
			status = strings.ToUpper(status)
		}
		fmt.Fprintf(&text, "%-*s%-*s  %s\n", len(indent), status, width, finding.Check, finding.Message)
		for _, line := range finding.Evidence {
			text.WriteString(indent + "| " + line + "\n")
		}
		if finding.Fix != "" {
			text.WriteString(indent + "fix: " + finding.Fix + "\n")
		}
	}
	return text.String()
}
