package format

import "github.com/pawl/pawl/connector/format/parquet"

type parquetReader struct {
	indexed
	rows *parquet.Reader
}

func parquetFile(in *Input) (*parquet.File, error) {
	stored, err := in.whole()
	if err != nil {
		return nil, err
	}
	return parquet.Open(stored)
}

func parquetOutline(in *Input) (Outline, error) {
	file, err := parquetFile(in)
	if err != nil {
		return Outline{}, err
	}
	return Outline{Columns: file.Columns()}, nil
}

func openParquet(in *Input, _ Options, target Target) (Reader, error) {
	file, err := parquetFile(in)
	if err != nil {
		return nil, err
	}
	r := &parquetReader{indexed{typed: newTyped(in, target)}, file.NewReader(target.Builder)}
	return r, r.bind(file.Fields(), r.rows.Has)
}

func (r *parquetReader) Next() (bool, error) {
	if r.line < r.in.lines {
		if err := r.rows.Skip(r.in.lines); err != nil {
			return false, err
		}
	}
	more, err := r.rows.Next()
	if r.ended = !more && err == nil; more {
		r.in.lines++
		r.line = r.in.lines
		r.giveAbsent()
	}
	return more, err
}
