// Package parquet reads the rows of a Parquet file into a schema.Builder.
//
// parquet-go supplies the metadata's types and their Thrift encoding. Pages are decoded here, a value at a time,
// because its decoders allocate whatever a page claims, so that one damaged byte can take all memory.
package parquet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// Magic starts and ends a Parquet file, and EncryptedMagic one whose footer is encrypted.
const (
	Magic          = "PAR1"
	EncryptedMagic = "PARE"
)

// The limits of a file.
const (
	maxFooter = 64 << 20
	maxList   = 1 << 16 // of columns or of row groups
	maxParts  = 1 << 22 // of the footer
	maxDepth  = 100
	maxPages  = 256 << 20 // the bytes of the pages that are open at one time
)

var (
	errDamaged   = errors.New("it is damaged")
	errCutOff    = errors.New("it has no Parquet footer, so it is cut off")
	errEncrypted = errors.New("it is encrypted")
	errFooter    = fmt.Errorf("its footer is past Pawl's limits of %d MiB, %d columns or row groups, and a depth of %d", maxFooter>>20, maxList, maxDepth)
	errPages     = fmt.Errorf("its pages take more than the %d MiB that Pawl holds at one time; write it with smaller pages or row groups", maxPages>>20)
)

// footer is as much of FileMetaData as reading needs.
type footer struct {
	Schema     []format.SchemaElement `thrift:"2,required"`
	RowGroups  []rowGroup             `thrift:"4,required"`
	Encryption *struct{}              `thrift:"8,optional"`
}

type rowGroup struct {
	Chunks []struct {
		Meta chunk `thrift:"3,optional"`
	} `thrift:"1,required"`
	Rows int64 `thrift:"3,required"`
}

type chunk struct {
	Codec      format.CompressionCodec `thrift:"4,required"`
	Values     int64                   `thrift:"5,required"`
	Size       int64                   `thrift:"7,required"`
	Data       int64                   `thrift:"9,required"`
	Dictionary int64                   `thrift:"11,optional"`
}

// File is an opened file.
type File struct {
	stored *io.SectionReader
	groups []rowGroup
	root   *node
}

// Open reads the footer.
func Open(stored *io.SectionReader) (*File, error) {
	var end [8]byte
	if stored.Size() < 12 {
		return nil, errCutOff
	}
	if _, err := stored.ReadAt(end[:], stored.Size()-8); err != nil {
		return nil, err
	}
	size := int64(binary.LittleEndian.Uint32(end[:]))
	switch {
	case string(end[4:]) == EncryptedMagic:
		return nil, errEncrypted
	case string(end[4:]) != Magic || size > stored.Size()-12:
		return nil, errCutOff
	case size > maxFooter:
		return nil, errFooter
	}
	data := make([]byte, size)
	if _, err := stored.ReadAt(data, stored.Size()-8-size); err != nil {
		return nil, err
	}
	var meta footer
	if _, err := decode(data, &meta); err != nil {
		return nil, err
	}
	if meta.Encryption != nil {
		return nil, errEncrypted
	}
	tree := treeBuilder{elements: meta.Schema}
	root, err := tree.node(nil, 0)
	for _, group := range meta.RowGroups {
		if err == nil && (len(group.Chunks) != tree.leaves || group.Rows < 0) {
			err = errDamaged
		}
	}
	return &File{stored: stored, groups: meta.RowGroups, root: root}, err
}

// decode reads the Thrift struct at the front of data, and returns its size.
func decode[T footer | format.PageHeader](data []byte, into *T) (int, error) {
	var protocol thrift.CompactProtocol
	trial := walker{Reader: protocol.NewReaderFromBytes(data)}
	err := trial.skip(thrift.STRUCT, 0)
	if err == nil {
		err = thrift.NewDecoder(protocol.NewReaderFromBytes(data)).Decode(into)
	}
	if err != nil && !errors.Is(err, errFooter) {
		err = errDamaged
	}
	return trial.BytesRead(), err
}

// walker proves the lengths and the depth that the decoder trusts.
type walker struct {
	thrift.Reader
	parts int
}

func (w *walker) skip(t thrift.Type, depth int) (err error) {
	if depth > maxDepth {
		return errFooter
	}
	switch t {
	case thrift.TRUE, thrift.FALSE:
	case thrift.I8:
		_, err = w.ReadInt8()
	case thrift.I16, thrift.I32, thrift.I64:
		_, err = w.ReadInt64()
	case thrift.DOUBLE:
		_, err = w.ReadFloat64()
	case thrift.BINARY:
		_, err = w.ReadBytes()
	case thrift.LIST:
		var list thrift.List
		if list, err = w.ReadList(); list.Type == thrift.TRUE || list.Type == thrift.FALSE {
			list.Type = thrift.I8
		}
		if w.parts += int(list.Size); list.Size > maxList || w.parts > maxParts {
			return errFooter
		}
		for ; list.Size > 0 && err == nil; list.Size-- {
			err = w.skip(list.Type, depth+1)
		}
	case thrift.STRUCT:
		for err == nil {
			var field thrift.Field
			if field, err = w.ReadField(); err != nil || field.Type == thrift.STOP {
				break
			}
			err = w.skip(field.Type, depth+1)
		}
	default:
		err = errDamaged
	}
	return err
}
