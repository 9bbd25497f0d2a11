"""The inputs of `paths`: rows of several shapes, as seeded queries, and the files that hold them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb
import fastavro
import openpyxl


@dataclass(frozen=True)
class Shape:
    """Each column has a name, Pawl's type, and an expression of the row's number n and a hash h of it."""

    columns: list[tuple[str, str, str]]
    key: str = "id"

    @property
    def settings(self) -> str:
        types = json.dumps({name: kind for name, kind, _ in self.columns})
        return f"key: [{self.key}], columns: {types}"

    def query(self, rows: int, seed: int, first: int = 1) -> str:
        values = ", ".join(f"{expression} as {name}" for name, _, expression in self.columns)
        numbers = f"select n, (hash(n, {seed}) >> 1)::bigint as h from generate_series({first}, {first + rows - 1}) t(n)"
        return f"select {values} from ({numbers})"


VALUES = [
    ("customer", "int", "(h % 1000000)::integer"),
    ("sku", "string", "'SKU-' || h % 99991"),
    ("status", "string", "['new', 'packed', 'shipped', 'delivered'][1 + (h >> 20) % 4]"),
    ("quantity", "int", "(1 + (h >> 24) % 20)::integer"),
    ("amount", "decimal(12,2)", "((h >> 20) % 1000000)::decimal(10,0) * 0.01"),
    ("paid", "boolean", "(h >> 32) % 2 = 0"),
    ("day", "date", "date '2024-01-01' + ((h >> 36) % 730)::integer"),
    ("updated", "datetime", "make_timestamp(1767225600000000 + (h >> 8) % 30000000 * 1000000)"),
    ("note", "string?", "case when h % 10 > 0 then left(sha256(h::text), 56) end"),
]
ID = ("id", "long", "n")
ORDERS = Shape([ID, *VALUES])
WIDE = Shape([ID] + [(f"{name}{i}", kind, f"({value})".replace("(h", f"(xor(h, {i * 7919})")) for i in range(25) for name, kind, value in VALUES[:8]][:199])
HEAVY = Shape([ID, ("body", "string", "(select string_agg(sha256((h // 2 + i)::text), '') from range(1563) r(i))")])
UUIDS = Shape([("id", "uuid", "md5(h::text)::uuid"), *VALUES])
COMPOUND = Shape([("shop", "string", "'shop-' || h % 5003"), ID, *VALUES], key="shop, day, id")
HOT = Shape([("id", "long", "1"), ("version", "long", "n"), *VALUES])


def write(shape: Shape, path: Path, rows: int, seed: int, first: int = 1) -> None:
    """The ending of the file's name gives its format."""
    query = shape.query(rows, seed, first)
    if path.suffix == ".avro":
        write_avro(shape, path, query)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        sheet.append([name for name, _, _ in shape.columns])
        for row in fetch(query):
            sheet.append(row)
        book.save(path)
    else:
        kind = {".csv": "csv", ".jsonl": "json", ".parquet": "parquet"}[path.suffixes[0]]
        duckdb.sql(f"copy ({query}) to '{path}' (format {kind})")


def fetch(query: str) -> Iterator[tuple[object, ...]]:
    result = duckdb.connect().execute(query)
    while rows := result.fetchmany(10_000):
        yield from rows


AVRO: dict[str, object] = {
    "decimal(12,2)": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    "date": {"type": "int", "logicalType": "date"},
    "datetime": {"type": "long", "logicalType": "local-timestamp-micros"},
    "string?": ["null", "string"],
}


def write_avro(shape: Shape, path: Path, query: str) -> None:
    names = [name for name, _, _ in shape.columns]
    fields = [{"name": name, "type": AVRO.get(kind, kind)} for name, kind, _ in shape.columns]
    with path.open("wb") as file:
        rows = (dict(zip(names, row)) for row in fetch(query))
        fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, rows, codec="deflate")
