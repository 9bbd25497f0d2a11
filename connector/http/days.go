package http

import (
	"slices"
	"time"

	"github.com/pawl/pawl/schema"
)

const (
	oneDay       = 24 * time.Hour
	microsPerDay = int64(oneDay / time.Microsecond)
)

// day is counted from 1970-01-01, in UTC.
type day int64

func dayOf(micros int64) day {
	if micros < 0 {
		return day((micros+1)/microsPerDay - 1)
	}
	return day(micros / microsPerDay)
}

func today() day { return dayOf(time.Now().UnixMicro()) }

func (d day) micros() int64   { return int64(d) * microsPerDay }
func (d day) time() time.Time { return time.UnixMicro(d.micros()).UTC() }
func (d day) String() string  { return schema.DayText(int64(d)) }

func (d day) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d *day) UnmarshalText(text []byte) error {
	parsed, err := schema.ParseDay(string(text))
	*d = day(parsed)
	return err
}

// span is days, with both ends included.
type span struct {
	First day `json:"first"`
	Last  day `json:"last"`
}

func (s span) empty() bool         { return s.Last < s.First }
func (s span) length() day         { return s.Last - s.First + 1 }
func (s span) has(d day) bool      { return s.First <= d && d <= s.Last }
func (s span) within(of span) span { return span{max(s.First, of.First), min(s.Last, of.Last)} }

func (s span) String() string {
	if s.First == s.Last {
		return s.First.String()
	}
	return s.First.String() + " to " + s.Last.String()
}

// windows cuts the span into pieces of at most a length, or leaves it whole if that is 0.
func (s span) windows(length day) (windows []span) {
	if length == 0 {
		length = s.length()
	}
	for first := s.First; first <= s.Last; first += length {
		windows = append(windows, span{first, min(first+length-1, s.Last)})
	}
	return windows
}

// stretch is a span with the highest cursor among its valid rows.
type stretch struct {
	span
	Newest int64 `json:"newest"`
}

// stretches are in order, and none touches another.
type stretches []stretch

func (all stretches) with(s stretch) stretches {
	first, _ := slices.BinarySearchFunc(all, s.First-1, func(other stretch, d day) int { return int(other.Last - d) })
	end := first
	for ; end < len(all) && all[end].First <= s.Last+1; end++ {
		s = stretch{span{min(s.First, all[end].First), max(s.Last, all[end].Last)}, max(s.Newest, all[end].Newest)}
	}
	return slices.Replace(all, first, end, s)
}

func (all stretches) without(cut span) (left stretches) {
	overlaps := func(s stretch) bool { return !s.within(cut).empty() }
	if !slices.ContainsFunc(all, overlaps) {
		return all
	}
	for _, s := range all {
		if !overlaps(s) {
			left = append(left, s)
			continue
		}
		for _, piece := range []stretch{{span{s.First, cut.First - 1}, s.Newest}, {span{cut.Last + 1, s.Last}, s.Newest}} {
			if !piece.has(dayOf(s.Newest)) {
				piece.Newest = nothing
			}
			if !piece.empty() {
				left = append(left, piece)
			}
		}
	}
	return left
}

// gaps lists the days of a span that no stretch has.
func (all stretches) gaps(of span) (gaps []span) {
	for _, s := range all {
		if gap := (span{of.First, s.First - 1}).within(of); !gap.empty() {
			gaps = append(gaps, gap)
		}
		of.First = max(of.First, s.Last+1)
	}
	if !of.empty() {
		gaps = append(gaps, of)
	}
	return gaps
}
