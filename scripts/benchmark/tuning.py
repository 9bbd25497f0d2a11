"""The peer's settings. If you find faster ones, they belong here.

Tried on two cores, and no faster: JDK 17, G1 and ZGC; the full envelope and Apicurio's Avro converter; source batches
from 4,096 to 50,000; JDBC batches in place of UNNEST; 1 or 4 sink tasks; sink batches from 2,000 to 20,000.
"""

import json

from .services import PARTITIONS

Settings = dict[str, object]

JSON = "org.apache.kafka.connect.json.JsonConverter"
STRING = "org.apache.kafka.connect.storage.StringConverter"

JVM = [
    "-Xms2g",
    "-Xmx2g",
    "-Xmn1400m",
    "-XX:+UseParallelGC",
    "-XX:+IgnoreUnrecognizedVMOptions",  # the next one needs JDK 25
    "-XX:+UseCompactObjectHeaders",
    "-Duser.timezone=UTC",  # the sink's UNNEST path prints dates in the JVM's zone
]

WORKER: Settings = {
    "exactly.once.source.support": "enabled",
    "plugin.discovery": "service_load",
    "key.converter": JSON,
    "value.converter": JSON,
    "offset.storage.partitions": 1,
    "status.storage.partitions": 1,
    "offset.flush.interval.ms": 100,  # a sink's committed offsets are how its progress is seen
}

SOURCE: Settings = {
    "exactly.once.support": "required",
    "transaction.boundary": "poll",
    "topic.creation.default.partitions": PARTITIONS,
    "topic.creation.default.replication.factor": 1,
    "producer.override.acks": "all",
    "producer.override.compression.type": "lz4",
    "producer.override.batch.size": 512 * 1024,
    "producer.override.linger.ms": 50,
    "producer.override.retry.backoff.ms": 1,
}

FILE_BATCH = 200_000
FILE_SOURCE: Settings = SOURCE | {
    "connector.class": "org.apache.kafka.connect.file.FileStreamSourceConnector",
    "key.converter": STRING,
    "value.converter": STRING,
}

POSTGRES_SOURCE: Settings = SOURCE | {
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "plugin.name": "pgoutput",
    "table.include.list": "public.orders",
    "publication.autocreate.mode": "filtered",
    "max.batch.size": 8192,
    "max.queue.size": 32_768,
    "poll.interval.ms": 10,
    "snapshot.max.threads": 2,
    "extended.headers.enabled": "false",
    "statistics.metrics.enabled": "false",
    "key.converter": JSON,
    "key.converter.schemas.enable": "false",
    "value.converter": JSON,
    "value.converter.schemas.enable": "false",
    # As with pawl, a record is the bare row and a delete is one tombstone.
    "tombstones.on.delete": "false",
    "transforms": "row",
    "transforms.row.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.row.delete.tombstone.handling.mode": "delete-to-tombstone",
}

FIELDS: list[Settings] = [
    {"field": "id", "type": "int64"},
    {"field": "customer_id", "type": "int32"},
    {"field": "sku", "type": "string"},
    {"field": "status", "type": "string"},
    {"field": "quantity", "type": "int32"},
    {
        "field": "amount",
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2", "connect.decimal.precision": "12"},
    },
    {"field": "paid", "type": "boolean"},
    {"field": "order_date", "type": "int32", "name": "org.apache.kafka.connect.data.Date"},
    {"field": "updated_at", "type": "string", "name": "io.debezium.time.ZonedTimestamp"},
    {"field": "note", "type": "string", "optional": True},
]

JDBC_SINK: Settings = {
    "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
    "connection.provider": "org.hibernate.c3p0.internal.C3P0ConnectionProvider",
    "tasks.max": 2,
    "collection.name.format": "orders",
    "insert.mode": "upsert",
    "primary.key.mode": "record_key",
    "delete.enabled": "true",
    "use.reduction.buffer": "true",
    "dialect.postgres.unnest.insert.enabled": "true",
    "batch.size": 5000,
    "consumer.override.max.poll.records": 5000,
    "consumer.override.max.partition.fetch.bytes": 4 << 20,
    "consumer.override.isolation.level": "read_committed",
    "consumer.override.heartbeat.interval.ms": 100,  # or the second task waits 3 s for its partitions
    "key.converter": JSON,
    "key.converter.schema.content": json.dumps({"type": "struct", "fields": FIELDS[:1]}),
    "value.converter": JSON,
    "value.converter.schema.content": json.dumps({"type": "struct", "fields": FIELDS}),
}

# What changes for the latency workload.
PROMPT_SOURCE: Settings = {"poll.interval.ms": 1, "producer.override.linger.ms": 0}
PROMPT_SINK: Settings = {"tasks.max": 1, "consumer.override.fetch.max.wait.ms": 10}
