package labtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

const (
	writeInterval = 200 * time.Millisecond
	writeTimeout  = 5 * time.Second
	writerLabel   = "lab.test/writer"
)

// Writer creates ConfigMaps in the background, and remembers those that the API acknowledged.
type Writer struct {
	host   *Host
	id     string
	cancel context.CancelFunc
	done   chan struct{}

	mu      sync.Mutex
	writes  Writes
	lastErr error
}

// Writes is what a Writer has achieved.
type Writes struct {
	// Acknowledged names the ConfigMaps, in the namespace default.
	Acknowledged []string
	Failed       int
	// LongestGap is the longest time that ended in an acknowledgement and had none in it.
	LongestGap time.Duration
}

func (w Writes) String() string {
	return fmt.Sprintf("%d writes acknowledged, %d failed, longest gap %s", len(w.Acknowledged), w.Failed, w.LongestGap.Round(time.Millisecond))
}

// StartWriter writes to the endpoint in the host's admin.conf, until Stop, Verify or the test's end.
// It returns after the first acknowledgement, and outlives the host.
func (h *Host) StartWriter() *Writer {
	h.t.Helper()
	configMaps := h.Client().CoreV1().ConfigMaps(metav1.NamespaceDefault)
	ctx, cancel := context.WithCancel(h.t.Context())
	w := &Writer{host: h, id: rand.String(6), cancel: cancel, done: make(chan struct{})}
	go w.loop(ctx, func(ctx context.Context, name string) error {
		_, err := configMaps.Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{writerLabel: w.id}},
		}, metav1.CreateOptions{})
		return err
	})
	h.t.Cleanup(func() { w.Stop() })
	w.AwaitWrites(1)
	return w
}

func (w *Writer) loop(ctx context.Context, create func(context.Context, string) error) {
	defer close(w.done)
	last := time.Now()
	for n := 0; ; n++ {
		name := "write-" + w.id + "-" + strconv.Itoa(n)
		attempt, cancel := context.WithTimeout(ctx, writeTimeout)
		err := create(attempt, name)
		cancel()
		if ctx.Err() != nil {
			return
		}
		w.mu.Lock()
		if w.lastErr = err; err != nil {
			w.writes.Failed++
		} else {
			w.writes.Acknowledged = append(w.writes.Acknowledged, name)
			w.writes.LongestGap, last = max(w.writes.LongestGap, time.Since(last)), time.Now()
		}
		w.mu.Unlock()
		time.Sleep(w.host.Allow(writeInterval))
	}
}

// Writes is the record so far.
func (w *Writer) Writes() Writes {
	w.mu.Lock()
	defer w.mu.Unlock()
	writes := w.writes
	writes.Acknowledged = slices.Clone(writes.Acknowledged)
	return writes
}

// AwaitWrites waits until count more writes have been acknowledged.
func (w *Writer) AwaitWrites(count int) {
	w.host.t.Helper()
	goal := len(w.Writes().Acknowledged) + count
	Eventually(w.host.t, w.host.Allow(clusterTimeout), "the API to take writes", func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if len(w.writes.Acknowledged) < goal {
			return errors.Join(errors.New(w.writes.String()), w.lastErr)
		}
		return nil
	})
}

// Stop ends the writing. It may be called again.
func (w *Writer) Stop() Writes {
	w.cancel()
	<-w.done
	return w.Writes()
}

// Verify stops the writer, and fails the test if an acknowledged write is lost. It asks with the host's admin.conf.
func (w *Writer) Verify(through *Host) Writes {
	through.t.Helper()
	writes := w.Stop()
	if lost := w.Lost(through); len(lost) > 0 {
		through.t.Errorf("%s; lost: %v", writes, lost)
	}
	through.t.Log(writes)
	return writes
}

// Lost names the writes that have been acknowledged so far, and that the API does not list.
func (w *Writer) Lost(through *Host) []string {
	t := through.t
	t.Helper()
	acknowledged := w.Writes().Acknowledged
	configMaps := through.Client().CoreV1().ConfigMaps(metav1.NamespaceDefault)
	var list *corev1.ConfigMapList
	Eventually(t, through.Allow(clusterTimeout), "the API to list the writes", func() (err error) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*writeTimeout)
		defer cancel()
		list, err = configMaps.List(ctx, metav1.ListOptions{LabelSelector: writerLabel + "=" + w.id})
		return err
	})
	present := map[string]bool{}
	for _, item := range list.Items {
		present[item.Name] = true
	}
	return slices.DeleteFunc(acknowledged, func(name string) bool { return present[name] })
}
