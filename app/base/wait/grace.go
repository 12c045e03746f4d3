package wait

import "time"

// GracePeriod is for a failure that may pass by itself, but only soon: it gives up long before For's timeout.
type GracePeriod struct {
	Limit time.Duration
	// Since is when the clock began. If it is zero, the next failure starts it.
	Since time.Time
}

// Check returns err, which is Fatal once the limit has passed. Check(nil) is nil.
func (p *GracePeriod) Check(err error) error {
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
