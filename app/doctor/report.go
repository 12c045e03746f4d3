package doctor

import (
	"fmt"
	"strings"

	"slipway/api/output"
	"slipway/app/base/report"
)

// The statuses. Only a Problem fails the examination.
const (
	OK output.Status = "ok"
	// Unknown is what another finding kept from being examined.
	Unknown output.Status = "unknown"
	Warning output.Status = "warning"
	Problem output.Status = "problem"
)

func found(status output.Status, format string, args ...any) output.Finding {
	return output.Finding{Status: status, Message: report.Redact(fmt.Sprintf(format, args...))}
}

// orOK returns the findings, or says that all is well if there are none.
func orOK(findings []output.Finding, format string, args ...any) []output.Finding {
	if len(findings) > 0 {
		return findings
	}
	return []output.Finding{found(OK, format, args...)}
}

// Text renders the report for people.
func Text(r output.DoctorReport) string {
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
