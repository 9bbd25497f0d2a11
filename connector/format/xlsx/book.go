// Package xlsx reads the cells of an Excel workbook with their types, a row at a time.
package xlsx

import (
	"archive/zip"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"

	"github.com/klauspost/compress/flate"

	"github.com/pawl/pawl/connector/format/unpack"
)

// Magic starts a workbook, as it does any zip archive.
const Magic = "PK\x03\x04"

// The limits of a workbook.
const (
	maxPart     = 16 << 20  // of the list of sheets, and of the styles
	maxStrings  = 192 << 20 // of the part with the text that cells share
	leastString = len("<si><t>a</t></si>")
)

// ErrNoBook means that a zip archive is no workbook.
var ErrNoBook = errors.New("it is a zip archive, but no .xlsx workbook")

var errStrings = fmt.Errorf("its text takes more than the %d MiB that Pawl holds of a workbook; save it as CSV", maxStrings>>20)

// Book is an opened workbook.
type Book struct {
	Sheets []Sheet

	parts    map[string]*zip.File // by name in lower case
	from1904 bool
	stale    bool // its writer asks that the formulas be calculated, and may have left 0 for each result
	styles   []style
	shared   []byte
	ends     []uint32 // of each shared string
}

// Sheet is one sheet of cells.
type Sheet struct {
	Name  string `xml:"name,attr"`
	State string `xml:"state,attr"`
	ID    string `xml:"id,attr"`
	part  string
}

// Hidden tells whether Excel shows no tab for the sheet.
func (s Sheet) Hidden() bool { return s.State != "" && s.State != "visible" }

// Open reads all but the sheets themselves.
func Open(stored *io.SectionReader) (*Book, error) {
	archive, err := zip.NewReader(stored, stored.Size())
	if errors.Is(err, zip.ErrFormat) {
		return nil, errors.New("it is a zip archive or a workbook that is cut off or damaged")
	} else if err != nil {
		return nil, err
	}
	archive.RegisterDecompressor(zip.Deflate, flate.NewReader)
	b := &Book{parts: map[string]*zip.File{}}
	var unpacked int64
	for _, part := range archive.File { // archive/zip holds each to the size that it declares
		b.parts[strings.ToLower(strings.ReplaceAll(part.Name, `\`, "/"))] = part
		unpacked += int64(min(part.UncompressedSize64, math.MaxInt64/uint64(len(archive.File))))
	}
	if err := unpack.Check(stored.Size(), unpacked); err != nil {
		return nil, err
	}
	top, err := b.links("")
	main := top["officeDocument"]
	if b.parts["_rels/.rels"] == nil || err == nil && !strings.HasSuffix(main, ".xml") {
		return nil, ErrNoBook
	} else if err != nil {
		return nil, err
	}
	return b, b.load(main)
}

func (b *Book) load(main string) error {
	var book struct {
		Properties struct {
			From1904 bool `xml:"date1904,attr"`
		} `xml:"workbookPr"`
		Calculation struct {
			OnLoad bool `xml:"fullCalcOnLoad,attr"`
		} `xml:"calcPr"`
		Sheets []Sheet `xml:"sheets>sheet"`
	}
	if err := b.decode(main, &book); err != nil {
		return err
	}
	if len(book.Sheets) == 0 {
		return ErrNoBook
	}
	links, err := b.links(main)
	for _, sheet := range book.Sheets {
		sheet.part = links[sheet.ID]
		b.Sheets = append(b.Sheets, sheet)
	}
	if b.from1904, b.stale = book.Properties.From1904, book.Calculation.OnLoad; err == nil && links["styles"] != "" {
		err = b.loadStyles(links["styles"])
	}
	if err == nil && links["sharedStrings"] != "" {
		err = b.loadStrings(links["sharedStrings"])
	}
	return err
}

// links finds the parts that a part refers to, by their ids and by their types.
func (b *Book) links(from string) (map[string]string, error) {
	var list struct {
		Links []struct {
			ID     string `xml:"Id,attr"`
			Type   string `xml:"Type,attr"`
			Target string `xml:"Target,attr"`
		} `xml:"Relationship"`
	}
	folder, name := path.Split(from)
	err := b.decode(folder+"_rels/"+name+".rels", &list)
	links := map[string]string{}
	for _, link := range list.Links {
		target, absolute := strings.CutPrefix(link.Target, "/")
		if !absolute {
			target = path.Join(folder, target)
		}
		links[link.ID], links[path.Base(link.Type)] = target, target
	}
	return links, err
}

// open gives a part, which holds nothing that needs closing.
func (b *Book) open(name string) (io.Reader, error) {
	part := b.parts[strings.ToLower(name)]
	if part == nil {
		return nil, fmt.Errorf("it lacks its part %q", name)
	}
	return part.Open()
}

func (b *Book) decode(name string, into any) error {
	content, err := b.open(name)
	if err != nil {
		return err
	}
	room := &io.LimitedReader{R: content, N: maxPart}
	if err = xml.NewDecoder(room).Decode(into); err != nil && room.N == 0 {
		return fmt.Errorf("its part %q is longer than the %d MiB that Pawl reads", name, maxPart>>20)
	}
	return err
}

func (b *Book) loadStyles(name string) error {
	var sheet struct {
		Formats []struct {
			ID   int    `xml:"numFmtId,attr"`
			Code string `xml:"formatCode,attr"`
		} `xml:"numFmts>numFmt"`
		Cells []struct {
			Format int `xml:"numFmtId,attr"`
		} `xml:"cellXfs>xf"`
	}
	err := b.decode(name, &sheet)
	own := map[int]style{}
	for _, format := range sheet.Formats {
		own[format.ID] = styleOf(format.Code)
	}
	for _, cell := range sheet.Cells {
		style, isOwn := own[cell.Format]
		if !isOwn {
			style = builtInStyle(cell.Format)
		}
		b.styles = append(b.styles, style)
	}
	return err
}

func (b *Book) loadStrings(name string) error {
	content, err := b.open(name)
	if err != nil {
		return err
	}
	size := b.parts[strings.ToLower(name)].UncompressedSize64
	if size > maxStrings {
		return errStrings
	}
	b.shared = make([]byte, 0, size) // growing it would take several times as much
	for s := newScanner(content); err == nil; {
		if _, err = s.inside(0); err == nil && string(s.name()) == "si" {
			s.renew()
			b.shared, err = s.appendRich(b.shared)
			if b.ends = append(b.ends, uint32(len(b.shared))); len(b.ends) > maxStrings/leastString {
				return errStrings
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
