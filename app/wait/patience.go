package wait

import "time"

// Patience is for a failure that may pass by itself, but only soon: it gives up long before For's timeout.
type Patience struct {
	Limit time.Duration
	// Since is when the clock began. If it is zero, the next failure starts it.
	Since time.Time
}

// Bear returns err, which is Fatal once the limit has passed. Bear(nil) is nil.
func (p *Patience) Bear(err error) error {
	if err == nil {
		return nil
	}
	if p.Since.IsZero() {
		p.Since = time.Now()
	}
	if time.Since(p.Since) > p.Limit {
		return Fatal(err)
	}
	return err
}
