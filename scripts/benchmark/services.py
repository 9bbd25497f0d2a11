"""A throwaway Kafka and a throwaway PostgreSQL, each on a free port of 127.0.0.1."""

import os
import pwd
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .java import java, properties
from .process import HOST, free_ports, run, scratch, spawn
from .wire import Broker

PARTITIONS = 4


@contextmanager
def kafka(settings: Mapping[str, object] = {}) -> Iterator[Broker]:
    """One KRaft broker. `settings` are added to its server.properties."""
    port, controller = free_ports(2)
    with scratch() as folder:
        defaults = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{HOST}:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller}",
            "advertised.listeners": f"PLAINTEXT://{HOST}:{port}",
            "log.dirs": folder / "data",
            "log.segment.delete.delay.ms": 0,
            "num.partitions": PARTITIONS,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
        }
        config = properties(folder / "server.properties", {**defaults, **settings})
        run(java("kafka.tools.StorageTool", "format", "--cluster-id", "pawl-bench-cluster", "--config", config))
        command = java("-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", f"-Djava.io.tmpdir={folder}", "kafka.Kafka", config)
        with spawn("Kafka", command) as server:
            broker = Broker(port, folder / "data")
            server.wait_for("Kafka to start", broker.is_ready)
            yield broker


def pg_tool(name: str) -> Path:
    """A PostgreSQL program, from the folder that scripts/bench has found."""
    return Path(os.environ["PAWL_POSTGRES_BIN"], name)


@dataclass(frozen=True)
class Database:
    port: int
    name: str = "postgres"

    @property
    def url(self) -> str:
        return f"postgres://postgres@{HOST}:{self.port}/{self.name}?sslmode=disable"

    @property
    def psql(self) -> list[str | Path]:
        return [pg_tool("psql"), "--no-psqlrc", "-qAt", "--set=ON_ERROR_STOP=1", self.url]

    def sql(self, script: str) -> str:
        """Run a psql script and return its rows, one a line, with | between the columns."""
        return run(self.psql, script)

    def create(self, name: str, template: str = "template1") -> "Database":
        self.sql(f"create database {name} template {template} strategy file_copy")
        return replace(self, name=name)

    def drop(self) -> None:
        """Drop this database, and with it its replication slots, which must be idle."""
        Database(self.port).sql(f"drop database {self.name} with (force)")


@contextmanager
def postgres(settings: Mapping[str, object] = {}) -> Iterator[Database]:
    """One durable server with logical decoding. `settings` are added to its configuration."""
    (port,) = free_ports(1)
    defaults = {
        "listen_addresses": HOST,
        "port": port,
        "unix_socket_directories": "",
        "wal_level": "logical",
        "fsync": "on",
        "shared_buffers": "1GB",
        "max_wal_size": "8GB",
        "checkpoint_timeout": "30min",
        "timezone": "UTC",
    }
    with scratch() as folder:
        options: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            shutil.chown(folder, nobody.pw_uid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        run([pg_tool("initdb"), "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N", "data"], **options)
        flags = [f"--{key}={value}" for key, value in {**defaults, **settings}.items()]
        with spawn("PostgreSQL", [pg_tool("postgres"), "-D", "data", *flags], signal.SIGQUIT, **options) as server:
            database = Database(port)
            probe = [str(pg_tool("pg_isready")), "--quiet", "--dbname", database.url]
            server.wait_for("PostgreSQL to start", lambda: subprocess.call(probe) == 0)
            yield database
