"""Each feature through the binary, on a large input and on a tenth of it."""

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from . import orders, others, report, shapes
from .pawl import Pawl
from .process import note, scratch
from .shapes import ORDERS, Shape
from .trial import FILES, Timing, Trial, age
from .workloads import Bench, bench

Case = Callable[[Trial], None]


def reader(ending: str, trial: Trial, share: int = 1) -> None:
    rows = trial.rows // share
    trial.write(ORDERS, "a." + ending, rows)
    trial.configure(FILES, f"from: '*', {ORDERS.settings}")
    trial.publish(rows)


def life(trial: Trial, shape: Shape = ORDERS, destination: str = "postgres", more: str = "", share: int = 1) -> None:
    """A load, a change of every row and of one, and the reruns that find nothing to do."""
    rows = trial.rows // share
    trial.write(shape, "a.csv", rows)
    trial.configure(FILES, f"from: '*', {shape.settings}, {more}", destination)
    trial.publish(rows)
    trial.deliver(rows, "load")
    trial.time("nothing new", 0, "run", "--once", published=0, merged=0)
    trial.time("replay", rows, "replay")
    if shape is not ORDERS:
        trial.expect_rows(rows)
        return
    trial.write(shape, "b.csv", rows, seed=1)
    trial.publish(rows, "publish changes")
    trial.deliver(rows, "merge")
    if "overwrite" not in more:
        trial.write(shape, "c.csv", 1, seed=2)
        trial.time("one change", 0, "run", "--once", published=1)


def reread(trial: Trial) -> None:
    trial.write(ORDERS, "a.csv", trial.rows)
    trial.configure(FILES, f"from: '*', {ORDERS.settings}")
    trial.time("first run", trial.rows, "run", "--once", merged=trial.rows)
    trial.write(ORDERS, "b.jsonl", trial.rows)
    trial.time("sent again", trial.rows, "run", "--once", published=0)
    (trial.folder / "in/b.jsonl").unlink()
    trial.time("reset", trial.rows, "reset", "--yes")
    trial.idle()


def hot_key(trial: Trial) -> None:
    trial.write(shapes.HOT, "a.csv", trial.rows)
    trial.configure(FILES, f"from: '*', version: version, {shapes.HOT.settings}")
    trial.publish(trial.rows)
    trial.deliver(trial.rows)
    trial.expect_rows(1)


def small_files(trial: Trial) -> None:
    """Each file is a run, so the large input also stands for a ledger of many years."""
    header, *lines = trial.write(ORDERS, "all.csv", trial.rows // 10).read_text().splitlines(keepends=True)
    (trial.folder / "in/all.csv").unlink()
    for number, line in enumerate(lines):
        path = trial.folder / "in" / f"{number:06}.csv"
        path.write_text(header + line)
        age(path)
    trial.configure(FILES, f"from: '*.csv', date: day, {ORDERS.settings}")
    trial.time("first run", len(lines), "run", "--once", merged=len(lines))
    trial.time("second run", 0, "run", "--once", published=0)
    trial.time("nothing new", 0, "run", "--once", published=0)
    for command in ("status", "runs", "check"):
        trial.time(command, 0, command)
    trial.idle()


def from_api(trial: Trial) -> None:
    with others.api(trial.write(ORDERS, "a.jsonl", trial.rows).read_text().splitlines()) as url:
        trial.configure(f'{{type: http, url: "{url}"}}', f"from: /0, records: data, {ORDERS.settings}")
        trial.publish(trial.rows)
        trial.time("fetch again", trial.rows, "run", "--once", "--only", "source", published=0)


DEBEZIUM = '{"before":null,"after":ROW,"source":{"connector":"postgresql","table":"things","lsn":1},"op":"c","ts_ms":1}'


def foreign(envelope: str, trial: Trial) -> None:
    lines = trial.write(ORDERS, "a.jsonl", trial.rows).read_text().splitlines()
    others.produce(trial.broker, trial.name + "-theirs", lines, envelope)
    trial.configure(None, f"topic: {trial.name}-theirs, {ORDERS.settings}")
    trial.deliver(trial.rows, "load")
    trial.expect_rows(trial.rows)


def database(trial: Trial) -> str:
    return f'{{type: postgres, url: "{trial.source.url}"}}'


def polling(trial: Trial) -> None:
    orders.generate(trial.source, trial.rows, trial.seed)
    trial.source.sql("update orders set updated_at = updated_at - interval '1 year'; create index on orders (updated_at, id)")
    trial.source.sql("analyze orders")  # as autovacuum, which is off, would
    trial.configure(database(trial), "from: public.orders, cursor: updated_at")
    trial.publish(trial.rows)
    trial.source.sql("update orders set quantity = 0, updated_at = now() where id = 1")
    trial.publish(1, "one change")


def many_tables(trial: Trial) -> None:
    tables, each = range(200), trial.rows // 200
    fill = f"select n, md5(n::text), n * 0.01 from generate_series(1, {each}) n"
    trial.source.sql("".join(f"create table t{i} (id bigint primary key, a text, b numeric(12,2)); insert into t{i} {fill};" for i in tables))
    trial.configure(database(trial), "from: public.*")
    trial.publish(trial.rows, "snapshot")
    trial.deliver(trial.rows, "load")
    trial.source.sql("".join(f"update t{i} set b = b + 1;" for i in tables))
    trial.publish(trial.rows, "changes")
    trial.deliver(trial.rows, "merge")
    trial.expect_rows(each, "t199")
    # PostgreSQL decodes the backlog again until the slot has passed a restart point, which a checkpoint makes at once.
    trial.time("straight after", 0, "run", "--once", published=0)
    trial.source.sql("checkpoint")
    trial.time("past a restart point", 0, "run", "--once", published=0)
    trial.time("nothing new", 0, "run", "--once", published=0)
    for command in ("status", "check"):
        trial.time(command, 0, command)
    trial.idle()


CASES: dict[str, Case] = {
    "merge": life,
    **{f"read-{ending}": partial(reader, ending) for ending in ("jsonl", "csv.gz", "csv.zst", "parquet", "avro")},
    "read-xlsx": partial(reader, "xlsx", share=10),
    "wire-json": partial(life, more="format: json"),
    **{mode: partial(life, more=f"mode: {mode}") for mode in ("history", "append", "overwrite")},
    **{f"to-{kind}": partial(life, destination=kind) for kind in ("sqlite", "parquet", "csv", "jsonl")},
    "foreign-json": partial(foreign, "ROW"),
    "foreign-debezium": partial(foreign, DEBEZIUM),
    "http": from_api,
    "polling": polling,
    "reread": reread,
    "wide": partial(life, shape=shapes.WIDE, share=20),
    "heavy": partial(life, shape=shapes.HEAVY, share=500),
    "uuid-key": partial(life, shape=shapes.UUIDS),
    "compound-key": partial(life, shape=shapes.COMPOUND),
    "hot-key": hot_key,
    "small-files": small_files,
    "many-tables": many_tables,
}


def attempt(stage: Bench, case: str, rows: int, options: argparse.Namespace) -> list[Timing]:
    note(f"{case}, size {rows:,}")
    name = f"path{next(stage.numbers)}"
    with scratch() as folder:
        source, destination = stage.sources.create(name), stage.destinations.create(name)
        trial = Trial(Pawl(options.pawl), stage.broker, name, folder, source, destination, rows, options.seed)
        CASES[case](trial)
        stage.broker.delete(f"{name}.things")
        source.drop()
        destination.drop()
    return trial.timings


def measure(options: argparse.Namespace) -> None:
    """What was timed is printed even if a later case fails."""
    large = (options.rows or 1_000_000) // 2000 * 2000
    results: dict[str, list[list[Timing]]] = {}
    try:
        with bench(options.seed) as stage:
            for case in options.names or CASES:
                results[case] = [attempt(stage, case, rows, options) for rows in (large // 10, large)]
    finally:
        plain = {case: [[asdict(timing) for timing in size] for size in sizes] for case, sizes in results.items()}
        print(json.dumps(plain, indent=2) if options.json else as_table(results))


def as_table(results: dict[str, list[list[Timing]]]) -> str:
    table = [["case", "step", "rows", "seconds", "rows/s", "CPU s", "peak MiB", "x a tenth"]]
    for case, sizes in results.items():
        for tenth, timing in zip(*sizes):
            spent, counted = timing.spent, timing.rows > 1
            table.append(
                [case, timing.step, f"{timing.rows:,}" if counted else "", f"{spent.seconds:.2f}"]
                + [f"{timing.rows / spent.seconds:,.0f}" if counted else "", f"{spent.cpu_seconds:.2f}"]
                + [f"{spent.peak_rss_mib:,.0f}", f"{spent.seconds / tenth.spent.seconds:.1f}"]
            )
    return report.aligned(table, "<<>>>>>>")
