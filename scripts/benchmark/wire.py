"""Just enough of Kafka's protocol to watch a run without taking processor time from it."""

import io
import socket
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .process import HOST, Failure

# (API key, version)
FETCH, METADATA, OFFSET_FETCH, DELETE_TOPICS = (1, 4), (3, 1), (9, 1), (20, 1)
NOT_THERE_YET = {3, 5, 6}  # unknown partition, leader not available, not the leader
READ_COMMITTED = 1
# Of a record batch: base offset, length, attributes, last offset delta, producer id, record count.
BATCH_HEADER = struct.Struct(">qi9xhi16xq6xi")
CONTROL_BATCH = 0x20


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def array(items: list[bytes]) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


class Reply(io.BytesIO):
    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(">" + layout, self.read(struct.calcsize(">" + layout)))

    def items(self) -> range:
        return range(self.take("i")[0])

    def skip_string(self) -> None:
        self.read(max(0, self.take("h")[0]))

    def partitions(self) -> range:
        """Step into the only topic of a reply."""
        self.items()
        self.skip_string()
        return self.items()


@dataclass(frozen=True)
class Broker:
    port: int
    data: Path

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def ask(self, api: tuple[int, int], body: bytes) -> Reply:
        request = struct.pack(">hhi", *api, 0) + string("bench") + body
        with socket.create_connection((HOST, self.port), timeout=30) as link, link.makefile("rb") as stream:
            link.sendall(struct.pack(">i", len(request)) + request)
            if len(header := stream.read(8)) < 8:
                raise ConnectionError("Kafka closed the connection")
            return Reply(stream.read(int.from_bytes(header[:4], "big") - 4))

    def stored(self) -> int:
        """The bytes in the topics of Pawl's pipelines."""
        return sum(segment.stat().st_size for segment in self.data.glob("pa*/*.log"))

    def is_ready(self) -> bool:
        return bool(self.ask(METADATA, array([])).items())  # it lists itself as a broker

    def delete(self, topic: str) -> None:
        self.ask(DELETE_TOPICS, array([string(topic)]) + struct.pack(">i", 10_000))


class Topic:
    """Counts a topic's records as a read_committed consumer sees them, from batch headers alone."""

    def __init__(self, broker: Broker, name: str, partitions: int) -> None:
        self.broker, self.name = broker, name
        self._count = 0
        self._next = [0] * partitions  # where to fetch from
        self._ends = [0] * partitions  # the offset after the last committed record

    def count(self) -> int:
        """How many records are committed by now."""
        while self._fetch():
            pass
        return self._count

    def lag(self, group: str) -> int:
        """How many offsets a consumer group has yet to commit, of those seen by the last count()."""
        partitions = array([struct.pack(">i", partition) for partition in range(len(self._ends))])
        reply = self.broker.ask(OFFSET_FETCH, string(group) + array([string(self.name) + partitions]))
        lag = 0
        for _ in reply.partitions():
            partition, committed = reply.take("iq")
            reply.skip_string()
            reply.take("h")  # on any error the offset is -1, which reads as no progress
            lag += max(0, self._ends[partition] - max(0, committed))
        return lag

    def _fetch(self) -> bool:
        before = list(self._next)
        wanted = array([struct.pack(">iqi", *position, 1 << 20) for position in enumerate(before)])
        head = struct.pack(">iiiib", -1, 0, 0, 8 << 20, READ_COMMITTED)
        reply = self.broker.ask(FETCH, head + array([string(self.name) + wanted]))
        reply.take("i")  # throttle time
        for _ in reply.partitions():
            partition, error = reply.take("ih16x")
            if error and error not in NOT_THERE_YET:
                raise Failure(f"Kafka error {error} while reading {self.name}")
            aborted = [reply.take("qq") for _ in reply.items()]
            self._tally(partition, reply.read(len(reply.items())), aborted)
        return self._next != before

    def _tally(self, partition: int, batches: bytes, aborted: list[tuple[Any, ...]]) -> None:
        """`aborted` holds the producer id and first offset of each aborted transaction in `batches`."""
        at = 0
        while at + BATCH_HEADER.size <= len(batches):
            base, length, attributes, last, producer, records = BATCH_HEADER.unpack_from(batches, at)
            at += 12 + length
            if at > len(batches):
                break  # a reply may end in the middle of a batch
            self._next[partition] = base + last + 1
            open_and_aborted = [(pid, first) for pid, first in aborted if pid == producer and first <= base]
            if attributes & CONTROL_BATCH:
                aborted = [transaction for transaction in aborted if transaction not in open_and_aborted]
            elif not open_and_aborted:
                self._count += records
                self._ends[partition] = self._next[partition]
