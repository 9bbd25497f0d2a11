"""pawl's side: write a pipeline file, then time the whole process from start to exit."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from .process import Child, scratch, spawn
from .services import PARTITIONS
from .side import Job, Sample, cost, throughput

HEAD = """\
name: {job.name}
kafka: {{brokers: ["{job.topic.broker.address}"], partitions: {partitions}}}
"""
FROM_TABLE = """\
source: {{type: postgres, url: "{job.source.url}"}}
destination: {{type: postgres, url: "{job.destination.url}"}}
streams:
  orders:
    from: public.orders
"""
FROM_FILE = """\
source: {{type: files, path: {folder}}}
streams:
  orders:
    from: {file}
    key: [id]
    columns: {{id: long, customer_id: int, sku: string, status: string, quantity: int, amount: "decimal(12,2)",
              paid: boolean, order_date: date, updated_at: timestamp, note: "string?"}}
"""


@dataclass(frozen=True)
class Pawl:
    stream: ClassVar[str] = "orders"
    binary: Path

    def file(self, job: Job, path: Path) -> Sample:
        return self._once(job, FROM_FILE.format(folder=json.dumps(str(path.parent)), file=path.name))

    def snapshot(self, job: Job) -> Sample:
        return self._once(job, FROM_TABLE.format(job=job), "--only", "source")

    def load(self, job: Job) -> Sample:
        return self._once(job, FROM_TABLE.format(job=job), "--only", "destination")

    # pawl resumes where it stopped, so the same two commands carry the changes.
    cdc, merge = snapshot, load

    @contextmanager
    def follow(self, job: Job) -> Iterator[Child]:
        with self._run(job, FROM_TABLE.format(job=job)) as child:
            yield child

    @contextmanager
    def _run(self, job: Job, body: str, *flags: str) -> Iterator[Child]:
        with scratch() as folder:
            (folder / "pawl.yaml").write_text(HEAD.format(job=job, partitions=PARTITIONS) + body)
            with self.start(folder, "run", *flags) as child:
                yield child

    def _once(self, job: Job, body: str, *flags: str) -> Sample:
        with self._run(job, body, "--once", *flags) as child:
            spent = child.finish()
        return throughput(job.rows, spent.seconds) | cost(job.rows, spent.cpu_seconds, spent.peak_rss_mib)

    def start(self, folder: Path, *arguments: str) -> AbstractContextManager[Child]:
        """Run a command on the folder's pawl.yaml, with a cache that goes when the folder does."""
        environment = os.environ | {"PAWL_CACHE": str(folder / ".cache")}
        return spawn("pawl", [self.binary, *arguments], signal.SIGTERM, cwd=folder, env=environment)
