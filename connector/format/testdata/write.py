"""Writes files with pyarrow, DuckDB, fastavro and openpyxl into the current folder.

Beside a file whose rows are generated, NAME.want holds them as Pawl should spell them.
"""

import base64
import json
import random
import re
import uuid
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.utils.datetime import CALENDAR_MAC_1904

Row = dict[str, object]
rand = random.Random(1)


def maybe(value: object) -> object:
    return None if rand.random() < 0.2 else value


def some(*values: object) -> list[object]:
    return list(values[: rand.randrange(len(values) + 1)])


def a_row(n: int) -> Row:
    moment = datetime(1, 1, 2) + timedelta(microseconds=rand.randrange(315_000_000_000_000_000))
    return {
        "id": n,
        "big": maybe(rand.choice([-(2**63), 2**63 - 1, rand.getrandbits(62), n])),
        "small": maybe(rand.randrange(-(2**31), 2**31)),
        "flag": maybe(rand.random() < 0.5),
        "ratio": maybe(rand.random() * 10.0 ** rand.randrange(-30, 30)),
        "price": maybe(Decimal(rand.randrange(-(10**9) + 1, 10**9)).scaleb(-2)),
        "huge": maybe(Decimal(f"{rand.randrange(-(10**38) + 1, 10**38)}e-10")),
        "name": maybe(rand.choice(["", " Zoë\n\"", "NA", f"name {n}", f"name {n} 😀"])),
        "blob": maybe(rand.randbytes(rand.randrange(5))),
        "day": maybe(moment.date()),
        "clock": maybe(moment.time()),
        "instant": maybe(moment.replace(tzinfo=UTC)),
        "local": maybe(moment),
        "tags": maybe(some(maybe(n), maybe(-1), 7)),
        "grid": maybe(some(maybe(some("a", None)), [], some("b", "c"))),
        "attrs": maybe({f"k{i}": maybe(i) for i in range(rand.randrange(3))}),
        "lines": maybe(some(maybe({"sku": maybe("s"), "cost": Decimal("1.50")}), {"sku": "t", "cost": None})),
        "customer": maybe({"city": maybe("Kyiv"), "zip": maybe(n)}),
    }


def spell(value: object) -> str:
    match value:
        case Decimal():
            return format(value, "f")
        case bytes():
            return base64.b64encode(value).decode()
        case datetime() | time():
            return value.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return str(value)


def want(name: str, rows: list[Row]) -> None:
    flat = []
    for row in rows:
        customer = row.get("customer") or {}
        flat.append({k: v for k, v in row.items() if k != "customer"} | {f"customer_{k}": v for k, v in customer.items()})
    Path(name + ".want").write_text("".join(json.dumps(row, default=spell) + "\n" for row in flat))


ROWS = [a_row(n) for n in range(400)]
ARROW = pa.schema([
    pa.field("id", pa.int64(), nullable=False), ("big", pa.int64()), ("small", pa.int32()), ("flag", pa.bool_()), ("ratio", pa.float64()),
    ("price", pa.decimal128(9, 2)), ("huge", pa.decimal128(38, 10)), ("name", pa.string()), ("blob", pa.binary()), ("day", pa.date32()),
    ("clock", pa.time64("us")), ("instant", pa.timestamp("us", "UTC")), ("local", pa.timestamp("us")), ("tags", pa.list_(pa.int64())),
    ("grid", pa.list_(pa.list_(pa.string()))), ("attrs", pa.map_(pa.string(), pa.int32())),
    ("lines", pa.list_(pa.struct([("sku", pa.string()), ("cost", pa.decimal128(4, 2))]))),
    ("customer", pa.struct([("city", pa.string()), ("zip", pa.int32())])),
])


def parquet() -> None:
    table = pa.Table.from_pylist(ROWS, ARROW)
    deltas = {"id": "DELTA_BINARY_PACKED", "big": "DELTA_BINARY_PACKED", "small": "DELTA_BINARY_PACKED", "name": "DELTA_BYTE_ARRAY",
              "huge": "DELTA_BYTE_ARRAY", "blob": "DELTA_LENGTH_BYTE_ARRAY", "ratio": "BYTE_STREAM_SPLIT", "price": "BYTE_STREAM_SPLIT", "flag": "RLE"}
    small = {"data_page_size": 100, "write_batch_size": 7, "row_group_size": 150, "dictionary_pagesize_limit": 200}
    for name, options in {
        "default": {},
        "plain": {"compression": "none", "use_dictionary": False, "store_decimal_as_integer": True, "write_page_checksum": True},
        "paged": small | {"compression": "gzip", "use_compliant_nested_type": False},
        "v2": small | {"compression": "zstd", "data_page_version": "2.0"},
        "deltas": {"compression": "lz4", "use_dictionary": False, "column_encoding": deltas},
        "brotli": {"compression": "brotli", "version": "1.0"},
    }.items():
        pq.write_table(table, f"{name}.parquet", **options)
        want(f"{name}.parquet", ROWS)
    duckdb.register("rows", table)
    for version in "v1", "v2":
        duckdb.sql(f"copy rows to 'duckdb-{version}.parquet' (parquet_version {version})")
        want(f"duckdb-{version}.parquet", ROWS)
    pq.write_table(table.slice(0, 0), "empty.parquet")
    want("empty.parquet", [])
    pq.write_table(table.slice(0, 6), "seed.parquet", compression="none", store_schema=False, write_statistics=False)
    pq.write_table(table.slice(0, 6), "seed-deltas.parquet", compression="none", store_schema=False, write_statistics=False,
                   use_dictionary=False, column_encoding=deltas, data_page_version="2.0")
    pq.write_table(pa.table({
        "id": pa.array([1, 2], pa.uint8()), "u32": pa.array([2**32 - 1, 0], pa.uint32()), "u64": pa.array([2**64 - 1, 1], pa.uint64()),
        "nanos": pa.array([-1000, -1], pa.timestamp("ns", "UTC")), "millis": pa.array([1, 86_399_999], pa.time32("ms")),
        "single": pa.array([0.1, float("nan")], pa.float32()), "half": pa.array([b"\x00\x3e", b"\x00\xfc"], pa.binary(2)).view(pa.float16()),
        "uid": pa.array([uuid.UUID(int=10).bytes] * 2, pa.uuid()), "doc": pa.array(['{"a": [1.10]}', "null"], pa.json_()),
        "byid": pa.array([[(1, "a")], []], pa.map_(pa.int32(), pa.string())), "nothing": pa.nulls(2),
    }), "odd.parquet")
    pq.write_table(pa.table({"id": [1], "at": [datetime(9999, 12, 31, 1, 2, 3, 4, UTC)]}), "int96.parquet", use_deprecated_int96_timestamps=True)
    pq.write_table(pa.table({"id": [1] * 80, "name": ["a" * 2**20] * 80}), "bomb.parquet", compression="zstd", use_dictionary=False, write_batch_size=1)
    for name, size in ("page", 250), ("field", 17):  # the noise keeps them within the ratio
        pq.write_table(pa.table({"id": [1], "name": [bytes(size << 20)], "noise": [rand.randbytes(2**19)]}), f"{name}.parquet",
                       compression="zstd", use_dictionary=False, write_statistics=False)


def avro() -> None:
    def logical(base: str, name: str, **more: int) -> Row:
        return {"type": base, "logicalType": name} | more

    def record(name: str, /, **fields: object) -> Row:
        return {"type": "record", "name": name, "fields": [{"name": k, "type": v if k == "id" else ["null", v]} for k, v in fields.items()]}

    def array(items: object) -> Row:
        return {"type": "array", "items": ["null", items]}

    schema = record(
        "shop.row", id="long", big="long", small="int", flag="boolean", ratio="double", price=logical("bytes", "decimal", precision=9, scale=2),
        huge=logical("fixed", "decimal", precision=38, scale=10, size=17) | {"name": "huge"}, name="string", blob="bytes", day=logical("int", "date"),
        clock=logical("long", "time-micros"), instant=logical("long", "timestamp-micros"), local=logical("long", "local-timestamp-micros"),
        tags=array("long"), grid=array(array("string")), attrs={"type": "map", "values": ["int", "null"]},
        lines=array(record("line", sku="string", cost=logical("bytes", "decimal", precision=4, scale=2))), customer=record("customer", city="string", zip="int"),
    )
    for codec in "null", "deflate", "bzip2":
        with open(f"{codec}.avro", "wb") as file:
            fastavro.writer(file, schema, ROWS, codec=codec, sync_interval=5000)
        want(f"{codec}.avro", ROWS)
    with open("seed.avro", "wb") as file:
        fastavro.writer(file, schema, ROWS[:6], sync_interval=200)
    for name, size in ("bomb", 65), ("field", 17):
        with open(f"{name}.avro", "wb") as file:
            fastavro.writer(file, record("row", id="long", name="string"), [{"id": 1, "name": "a" * (size << 20)}], codec="deflate", codec_compression_level=1)


def workbook(name: str, rows: list[list[object]], mac: bool = False, twice: bool = False) -> None:
    book = openpyxl.Workbook()
    book.active.title = "Notes"
    book.active.append(["Exported for you"])
    if mac:
        book.epoch = CALENDAR_MAC_1904
    for title in ["Orders", "Old", "More"][: 2 + twice]:
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "Old" else "visible"
        for row in [["Orders of January"], [], [None, " ID ", "Name", "Price", "Day", "At", "Clock", "Zip", "Paid", "Other"]] + rows:
            sheet.append(row)
        for cell in sheet["H"]:
            cell.number_format = "00000"
        for cell in sheet["D"]:
            cell.number_format = '[Red]#,##0.00 "days"'
    book.save(name)


def excel() -> None:
    rows: list[list[object]] = [
        [None, 1, CellRichText("Zo", TextBlock(InlineFont(b=True), "ë_x000D_ <&>")), 0.1 + 0.7, date(2026, 1, 15), datetime(2026, 1, 15, 9, 30, 1, 250000), time(23, 59, 59), 2134, True, "x"],
        [],
        [None, "2", 12.5, 12345678901234.56, "15 Jan 2026", None, None, "00501", "no"],
    ]
    workbook("book.xlsx", rows)
    workbook("mac.xlsx", rows, mac=True)
    workbook("twice.xlsx", rows, twice=True)
    workbook("bad.xlsx", [[None, 1, "=A1"], [None, 2, "#N/A"], [None, 1234567890123456789], [None, 4, None, 1.005], [None, 5, None, None, 46000], [None, 6]])
    with zipfile.ZipFile("book.xlsx") as book:
        for name, compression, change in [
            ("seed.xlsx", zipfile.ZIP_STORED, lambda xml: xml),
            ("respelt.xlsx", zipfile.ZIP_DEFLATED, lambda xml: re.sub(rb"<(/?)(row|c|v)\b", rb"\r\n<!-- <c> --><\1x:\2", xml.replace(b"2134<", b"<![CDATA[21]]>&#x33;&#52;<"))
             .replace(b"\r\n<!-- <c> --></x:v", b"</x:v").replace(b' t="', b" cm='1>' t = \"")),
            ("cut.xlsx", zipfile.ZIP_DEFLATED, lambda xml: xml[: xml.rindex(b"<row")]),
            ("long.xlsx", zipfile.ZIP_DEFLATED, lambda xml: xml.replace(b"<v>2134", b"<v>" + b"1" * 17 * 2**20)),
            ("bomb.xlsx", zipfile.ZIP_DEFLATED, lambda xml: xml + b" " * 200 * 2**20),
        ]:
            with zipfile.ZipFile(name, "w", compression) as changed:
                for part in book.namelist():
                    if "theme" not in part:
                        changed.writestr(part, change(book.read(part)) if part.endswith("sheet2.xml") else book.read(part))


def sharing(name: str, size: int, cells: int) -> None:
    """Writes a workbook whose one row repeats a shared text."""
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("_rels/.rels", '<l><Relationship Type="officeDocument" Target="b.xml"/></l>')
        book.writestr("_rels/b.xml.rels", '<l><Relationship Id="1" Target="s.xml"/><Relationship Type="sharedStrings" Target="t.xml"/></l>')
        book.writestr("b.xml", '<workbook><sheets><sheet id="1"/></sheets></workbook>')
        book.writestr("s.xml", "<worksheet><row>" + '<c t="s"><v>0</v></c>' * cells + "</row></worksheet>")
        book.writestr("t.xml", b"<sst>" + (b"<si><t>" + b"a" * 2**20 + b"</t></si>") * size + b"</sst>")


sharing("shared.xlsx", 193, 1)
sharing("repeated.xlsx", 1, 17)
parquet()
avro()
excel()
