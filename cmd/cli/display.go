package cli

import (
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/pawl/pawl/internal/ledger"
)

const (
	refreshEvery = 250 * time.Millisecond
	// barAfter is how long work has to go on before it is worth a bar.
	barAfter = 500 * time.Millisecond
)

// display is what standard error shows of a run: its log, and on a terminal its progress.
type display struct {
	tally *ledger.Tally
	stop  chan struct{}
	done  chan struct{}

	mu       sync.Mutex
	progress *mpb.Progress // while there are bars
	bars     map[string]*bar
	told     map[string]ledger.Totals // as of the last line about each stream; nil if such lines are not wanted
	last     map[string]ledger.Totals
}

type bar struct {
	*mpb.Bar // nil until the work has lasted
	since    time.Time
	base     int64 // what was done before this work began
}

// newDisplay starts a display. With narrate it says what each burst of work did.
func (a *app) newDisplay(narrate bool) *display {
	d := &display{stop: make(chan struct{}), done: make(chan struct{}), bars: map[string]*bar{}, last: map[string]ledger.Totals{}}
	d.tally = &ledger.Tally{Log: a.logger(d)}
	terminal := term.IsTerminal(int(os.Stderr.Fd())) && !a.json
	if narrate && (terminal || a.narrate) {
		d.told = map[string]ledger.Totals{}
	}
	if !terminal && d.told == nil {
		close(d.done)
		return d
	}
	go d.run(terminal)
	return d
}

func (d *display) close() {
	close(d.stop)
	<-d.done
}

// Write prints above the bars.
func (d *display) Write(text []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.progress != nil {
		return d.progress.Write(text)
	}
	return os.Stderr.Write(text)
}

func (d *display) run(terminal bool) {
	defer close(d.done)
	ticker := time.NewTicker(refreshEvery)
	defer ticker.Stop()
	for {
		select {
		case <-d.stop:
			for name := range d.bars {
				d.draw(name, ledger.Progress{})
			}
			return
		case <-ticker.C:
		}
		for _, t := range d.tally.Totals() {
			if terminal {
				d.draw(t.Stream+": reading", t.Reading)
				d.draw(t.Stream+": merging", t.Delivering)
			}
			if d.told != nil {
				d.narrate(t)
			}
		}
	}
}

func (d *display) draw(name string, p ledger.Progress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	b := d.bars[name]
	if b == nil {
		b = &bar{}
		d.bars[name] = b
	}
	switch {
	case p.Done >= p.Total:
		if b.Bar != nil {
			b.Abort(true)
		}
		*b = bar{base: p.Done}
		d.closeIfNoBars()
		return
	case b.since.IsZero():
		b.since = time.Now()
		return
	case b.Bar == nil && time.Since(b.since) >= barAfter:
		if d.progress == nil {
			d.progress = mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40), mpb.WithRefreshRate(refreshEvery))
		}
		b.Bar = d.progress.AddBar(0, mpb.PrependDecorators(decor.Name(name, decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.Percentage(decor.WCSyncSpace), decor.Elapsed(decor.ET_STYLE_GO, decor.WCSyncSpace)))
	case b.Bar == nil:
		return
	}
	b.SetTotal(p.Total-b.base, false)
	b.SetCurrent(p.Done - b.base)
}

func (d *display) closeIfNoBars() {
	for _, b := range d.bars {
		if b.Bar != nil {
			return
		}
	}
	if d.progress != nil {
		d.progress.Wait()
		d.progress = nil
	}
}

// narrate says what a stream has done since the last such line, once it has paused.
func (d *display) narrate(now ledger.Totals) {
	told, paused := d.told[now.Stream], d.last[now.Stream].Counts == now.Counts && d.last[now.Stream].Merged == now.Merged
	if d.last[now.Stream] = now; paused && now.Reading.Done >= now.Reading.Total && (now.Counts != told.Counts || now.Merged != told.Merged) {
		d.told[now.Stream] = now
		d.tally.Log.Info(summary(now.Since(told), true, now.Merged > 0), "stream", now.Stream)
	}
}
