package watch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// Days count from 1970-01-01, in UTC.
const dayLength = 24 * time.Hour

func dayOf(t time.Time) int64     { return t.Unix() / int64(dayLength/time.Second) }
func startOf(day int64) time.Time { return time.Unix(day*int64(dayLength/time.Second), 0).UTC() }

func weekdayOf(day int64) time.Weekday { return time.Weekday((day%7 + 7 + int64(time.Thursday)) % 7) }

// calendar is the days on which anything may happen.
type calendar struct {
	once   map[int64]bool
	yearly map[int]bool // as 1225
}

func (c calendar) has(day int64) bool {
	return c.once[day] || len(c.yearly) > 0 && c.yearly[dayOfYear(startOf(day))]
}

func dayOfYear(t time.Time) int {
	_, month, day := t.Date()
	return 100*int(month) + day
}

const maxCalendarSize = 1 << 20

var (
	yearlyDay = regexp.MustCompile(`^\d\d-\d\d$`)
	fileName  = regexp.MustCompile(`\.[A-Za-z]+$|^[A-Za-z_./]+$`)
	dayLike   = regexp.MustCompile(`\d+[-/.]\w+[-/.]\d+`)
)

func readCalendar(items []string, folder string) (calendar, error) {
	c := calendar{once: map[int64]bool{}, yearly: map[int]bool{}}
	for _, item := range items {
		err := c.add(item)
		if err != nil && fileName.MatchString(item) {
			err = c.addFile(connector.InFolder(folder, item))
		}
		if err != nil {
			return c, err
		}
	}
	return c, nil
}

func (c calendar) add(text string) error {
	text = strings.Trim(text, " \t\"'")
	if yearlyDay.MatchString(text) {
		date, err := time.Parse("01-02", text)
		if err != nil {
			return fmt.Errorf("%q is no day of the year; write the month first, as in 12-25", text)
		}
		c.yearly[dayOfYear(date)] = true
		return nil
	}
	day, err := schema.ParseDay(text)
	if err != nil {
		return fmt.Errorf("%q: %w; write a day as 2026-12-25, or as 12-25 for every year", text, err)
	}
	c.once[day] = true
	return nil
}

// addFile takes the first day of each line. Lines above the first day are a title or a header, unless they seem to hold a day.
func (c calendar) addFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("%w; a path starts from the pipeline file's folder", err)
	}
	defer file.Close()
	limited := &io.LimitedReader{R: file, N: maxCalendarSize + 1}
	lines, found := bufio.NewScanner(transform.NewReader(limited, unicode.BOMOverride(encoding.Nop.NewDecoder()))), false
	for number := 1; lines.Scan() && limited.N > 0; number++ {
		line, _, _ := strings.Cut(lines.Text(), "#")
		if fields := strings.FieldsFunc(line, func(char rune) bool { return strings.ContainsRune(",;|\t \"", char) }); len(fields) > 0 {
			if err := c.addFirst(fields); err == nil {
				found = true
			} else if found || dayLike.MatchString(line) {
				return fmt.Errorf("%s:%d: %w", path, number, err)
			}
		}
	}
	switch {
	case limited.N == 0:
		return fmt.Errorf("%s is larger than the %d bytes that a calendar may have", path, maxCalendarSize)
	case lines.Err() != nil:
		return fmt.Errorf("%s: %w", path, lines.Err())
	case !found:
		return errors.New(path + " has no day; write one on each line, as in 2026-12-25")
	}
	return nil
}

func (c calendar) addFirst(fields []string) (failure error) {
	for _, field := range fields {
		err := c.add(field)
		if err == nil || dayLike.MatchString(field) {
			return err
		}
		if failure == nil {
			failure = err
		}
	}
	return failure
}
