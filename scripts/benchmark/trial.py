"""One pipeline of `paths`, with a folder and two databases of its own, and the timing of commands on it."""

import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from . import shapes
from .pawl import Pawl
from .process import Failure, Spent, note
from .services import Database
from .wire import Broker

DESTINATIONS = {
    "postgres": '{{type: postgres, url: "{url}"}}',
    "sqlite": "{{type: sqlite, path: out.db}}",
    "parquet": "{{type: files, path: out}}",
    "csv": "{{type: files, path: out, format: csv}}",
    "jsonl": "{{type: files, path: out, format: jsonl}}",
}
FILES = "{type: files, path: in}"


@dataclass(frozen=True)
class Timing:
    step: str
    rows: int  # that the step moved or compared; 0 where only its time counts
    spent: Spent


@dataclass
class Trial:
    pawl: Pawl
    broker: Broker
    name: str
    folder: Path
    source: Database
    destination: Database
    rows: int
    seed: int
    timings: list[Timing] = field(default_factory=list)

    def configure(self, source: str | None, stream: str, destination: str = "postgres") -> None:
        lines = [f"name: {self.name}", f'kafka: {{brokers: ["{self.broker.address}"]}}']
        lines += [f"source: {source}"] if source else []
        lines += ["destination: " + DESTINATIONS[destination].format(url=self.destination.url)]
        (self.folder / "pawl.yaml").write_text("\n".join([*lines, f"streams: {{things: {{{stream}}}}}", ""]))

    def write(self, shape: shapes.Shape, name: str, rows: int, seed: int = 0, first: int = 1) -> Path:
        """Write an input that has long settled."""
        path = self.folder / "in" / name
        path.parent.mkdir(exist_ok=True)
        shapes.write(shape, path, rows, self.seed + seed, first)
        age(path)
        return path

    def time(self, step: str, rows: int, *arguments: str, **expected: int) -> None:
        """Time a command. `expected` are sums over its streams of the counts that it prints."""
        self.destination.sql("checkpoint")
        os.sync()
        with self.pawl.start(self.folder, *arguments, "--json") as child:
            self.record(Timing(step, rows, child.finish((0, 3))))
            output = child.log.read_text().splitlines()
        for count, wanted in expected.items():
            if (found := sum(stream[count] for stream in json.loads(output[-1])["streams"])) != wanted:
                raise Failure(f"{step}: {count} is {found:,}, not {wanted:,}:\n" + "\n".join(output)[-2000:])

    def record(self, timing: Timing) -> None:
        self.timings.append(timing)
        note(f"  {timing.step}: {timing.spent.seconds:.2f} s")

    def publish(self, rows: int, step: str = "publish") -> None:
        self.time(step, rows, "run", "--once", "--only", "source", published=rows)

    def deliver(self, rows: int, step: str = "deliver") -> None:
        self.time(step, rows, "run", "--once", "--only", "destination")

    def expect_rows(self, rows: int, table: str = "things") -> None:
        if (found := int(self.destination.sql(f"select count(*) from {table}"))) != rows:
            raise Failure(f"the destination has {found:,} rows, not {rows:,}")

    def idle(self) -> None:
        """What a running pipeline with nothing to do spends in 10 s, once it has calmed down."""
        with self.pawl.start(self.folder, "run") as child:
            time.sleep(5)
            cpu, stored = child.cpu_seconds(), self.broker.stored()
            time.sleep(10)
            child.check()
            spent = Spent(10, child.cpu_seconds() - cpu, child.peak_rss_mib())
            self.record(Timing(f"idle, writing {max(0, self.broker.stored() - stored):,} bytes", 0, spent))


def age(path: Path) -> None:
    an_hour_ago = time.time() - 3600
    os.utime(path, (an_hour_ago, an_hour_ago))
