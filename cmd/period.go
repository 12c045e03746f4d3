package cmd

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
)

// period is the value of every flag that takes a duration. It may also be written in days.
type period struct {
	target *time.Duration
	// anySign leaves it to the command to judge zero and less.
	anySign bool
}

func positive(target *time.Duration) period { return period{target: target} }

func (p period) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		parsed = time.Duration(days) * 24 * time.Hour
	}
	if err != nil {
		return errors.New("expected a time such as 30d or 12h")
	}
	if parsed <= 0 && !p.anySign {
		return errors.New("it is not positive; expected a time such as 30d or 12h")
	}
	*p.target = parsed
	return nil
}

func (p period) String() string {
	return lo.Ternary(*p.target == 0, "0", p.target.String())
}

func (period) Type() string { return "duration" }
