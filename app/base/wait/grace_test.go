package wait

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestGracePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused := errors.New("refused")
		fromNow, fromFailure := GracePeriod{Limit: time.Minute, Since: time.Now()}, GracePeriod{Limit: time.Minute}
		if err := fromFailure.Check(nil); err != nil {
			t.Errorf("a success became %v", err)
		}
		for _, want := range []struct{ fromNow, fromFailure bool }{{false, false}, {true, false}, {true, true}} {
			time.Sleep(40 * time.Second)
			first, second := fromNow.Check(refused), fromFailure.Check(refused)
			if IsFatal(first) != want.fromNow || IsFatal(second) != want.fromFailure || !errors.Is(first, refused) || !errors.Is(second, refused) {
				t.Errorf("got %#v and %#v, want fatal %+v", first, second, want)
			}
		}
		if err := fromNow.Check(nil); err != nil {
			t.Errorf("a late success became %v", err)
		}
	})
}
