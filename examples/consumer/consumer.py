"""Prints the changes in one of Pawl's topics, each at least once.

    pip install confluent-kafka fastavro
    python examples/consumer/consumer.py $KAFKA shop orders
"""

import io
import json
import sys
from contextlib import closing, suppress

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, TopicPartition
from fastavro.types import AvroMessage, Schema


def receive(consumer: Consumer) -> Message:
    while (message := consumer.poll(1)) is None:
        pass
    if message.error():
        raise KafkaException(message.error())
    return message


def main(brokers: str, pipeline: str, stream: str) -> None:
    settings = {
        "bootstrap.servers": brokers,
        "group.id": f"{pipeline}-python-example",
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    }
    schemas: dict[str, Schema] = {}
    with closing(Consumer(settings)) as rows, closing(Consumer(settings)) as registry:
        registry.assign([TopicPartition(f"pawl.{pipeline}.schemas", 0, OFFSET_BEGINNING)])
        rows.subscribe([f"{pipeline}.{stream}"])

        def decode(encoded: bytes | None) -> AvroMessage:
            """Reads C3 01, the schema's fingerprint, and the row. A delete has no value."""
            if encoded is None:
                return None
            while (fingerprint := encoded[2:10].hex()) not in schemas:
                entry = receive(registry)
                schemas[entry.key().decode()] = fastavro.parse_schema(json.loads(entry.value()))
            return fastavro.schemaless_reader(io.BytesIO(encoded[10:]), schemas[fingerprint])

        while True:
            message = receive(rows)
            op = dict(message.headers())["op"].decode()
            print(op, json.dumps(decode(message.key()), default=str), json.dumps(decode(message.value()), default=str), flush=True)
            rows.commit(message)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
