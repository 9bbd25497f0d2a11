package http

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema/jsonscan"
)

// The names that a request can hold in braces.
const (
	holeID    = "id"
	holeFrom  = "from"
	holeTo    = "to"
	holeUntil = "until" // the day after `to`
	holeDay   = "day"
	holePage  = "page"
)

var (
	dayHoles = []string{holeFrom, holeTo, holeUntil, holeDay}
	holes    = append([]string{holeID, holePage}, dayHoles...)

	holePattern = regexp.MustCompile(`\$?\$\{[^}]*\}|\{([A-Za-z_]+)(?::([^{}"]+))?\}`)
	dayLetters  = strings.NewReplacer("YYYY", "2006", "YY", "06", "MMM", "Jan", "MM", "01", "DD", "02")
	dayFormat   = regexp.MustCompile(`^(?:(?:YYYY|YY|MMM|MM|DD)[-/. ]?)+$`)
)

// template is text with holes. What fills a hole is escaped for its place, and is never read as a template.
type template []part

// part is text, a hole or a ${…}.
type part struct {
	text         string
	hole, format string
	secret       connector.Secret
}

// parseTemplate leaves braces around an unknown name as text if it is lenient, as a GraphQL query needs.
func parseTemplate(text, folder string, lenient bool) (t template, err error) {
	done := 0
	for _, at := range holePattern.FindAllStringSubmatchIndex(text, -1) {
		whole := text[at[0]:at[1]]
		p := part{secret: connector.NewSecret(whole, folder)}
		if at[2] >= 0 {
			p = part{hole: text[at[2]:at[3]], format: text[max(at[4], 0):max(at[5], 0)]}
		}
		switch known := slices.Contains(holes, p.hole); {
		case p.hole != "" && !known && lenient:
			continue
		case p.hole != "" && !known:
			return nil, fmt.Errorf("%s stands for nothing; a request can hold {%s}", whole, strings.Join(holes, "}, {"))
		case p.format != "" && (!slices.Contains(dayHoles, p.hole) || !slices.Contains([]string{"iso", "unix", "unix_ms"}, p.format) && !dayFormat.MatchString(p.format)):
			return nil, fmt.Errorf("%s has no known format; a day takes iso, unix, unix_ms, or letters such as YYYYMMDD or DD/MM/YYYY", whole)
		}
		t, done = append(t, part{text: text[done:at[0]]}, p), at[1]
	}
	return append(t, part{text: text[done:]}), nil
}

// filling is what goes into the holes.
type filling struct {
	query
	page    string
	secrets *resolver
}

// escaper spells a value for its place, given the text before it. Own is true for the user's own ${…}.
type escaper func(before, value string, own bool) string

func (t template) fill(f filling, escape escaper) string {
	var text strings.Builder
	for _, p := range t {
		switch {
		case p.secret.IsSet():
			text.WriteString(escape(text.String(), f.secrets.resolve(p.secret), true))
		case p.hole != "":
			text.WriteString(escape(text.String(), f.value(p), p.format != ""))
		default:
			text.WriteString(p.text)
		}
	}
	return text.String()
}

func (f filling) value(p part) string {
	at := f.Days.First.time()
	switch {
	case p.hole == holeID:
		return f.id
	case p.hole == holePage:
		return f.page
	case f.After != "":
		return f.After
	case p.hole == holeTo:
		at = (f.Days.Last + 1).time().Add(-time.Millisecond)
	case p.hole == holeUntil:
		at = (f.Days.Last + 1).time()
	}
	switch p.format {
	case "":
		return at.Format(time.DateOnly)
	case "iso":
		return at.Format(time.RFC3339Nano)
	case "unix":
		return strconv.FormatInt(at.Unix(), 10)
	case "unix_ms":
		return strconv.FormatInt(at.UnixMilli(), 10)
	}
	return at.Format(dayLetters.Replace(p.format))
}

func asText(_, value string, _ bool) string { return value }

func asForm(_, value string, _ bool) string { return url.QueryEscape(value) }

// asAddress lets the user's own text, such as a day's YYYY/MM/DD, be several steps of a path.
func asAddress(before, value string, own bool) string {
	switch {
	case strings.Contains(before, "?"):
		return url.QueryEscape(value)
	case own:
		return value
	}
	return url.PathEscape(value)
}

// asJSON fills a string as it is. Outside a string, a value that is no number becomes a string, or null if it is empty.
func asJSON(before, value string, _ bool) string {
	quoted := string(jsonscan.AppendString(nil, []byte(value)))
	plain := strings.NewReplacer(`\\`, "", `\"`, "").Replace(before)
	if strings.Count(plain, `"`)%2 == 1 {
		return quoted[1 : len(quoted)-1]
	} else if value == "" {
		return "null"
	} else if _, err := jsonscan.Whole([]byte(value)); err == nil && strings.ContainsAny(value[:1], "-0123456789") {
		return value
	}
	return quoted
}

var xmlEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;", "'", "&apos;")

func asXML(_, value string, _ bool) string { return xmlEscapes.Replace(value) }

// withParameter sets one parameter, and leaves the others as they are spelt.
func withParameter(query, name, value string) string {
	pairs := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		key, _ = url.QueryUnescape(key)
		return pair == "" || key == name
	})
	return strings.Join(append(pairs, url.QueryEscape(name)+"="+url.QueryEscape(value)), "&")
}
