"""A JDK, and the pinned jars that Maven fetches once into the cache."""

import functools
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .process import Failure, note, run, scratch

KAFKA = [
    "org.apache.kafka:kafka_2.13:4.4.0",
    "org.apache.kafka:kafka-tools:4.4.0",
    "org.apache.kafka:connect-runtime:4.4.0",
    "org.apache.kafka:connect-json:4.4.0",
    "org.apache.kafka:connect-transforms:4.4.0",
    "org.slf4j:slf4j-simple:1.7.36",
]
FILE_SOURCE = ["org.apache.kafka:connect-file:4.3.1"]
POSTGRES_SOURCE = ["io.debezium:debezium-connector-postgres:3.7.1.Final"]
JDBC_SINK = [
    "io.debezium:debezium-connector-jdbc:3.6.0.Final",
    "org.hibernate.orm:hibernate-c3p0:7.2.6.Final",  # the pool, in place of Agroal
    "org.postgresql:postgresql:42.7.15",
]

DEPENDENCY = """<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version><exclusions>
  <exclusion><groupId>*</groupId><artifactId>hibernate-agroal</artifactId></exclusion>
</exclusions></dependency>"""
POM = """<project><modelVersion>4.0.0</modelVersion>
  <groupId>pawl</groupId><artifactId>bench</artifactId><version>1</version>
  <dependencies>{}</dependencies>
</project>"""
CENTRAL_ONLY = """<settings><mirrors><mirror>
  <id>central-only</id><mirrorOf>*,!central</mirrorOf><url>file:///dev/null</url><blocked>true</blocked>
</mirror></mirrors></settings>"""


def jars(artifacts: list[str]) -> Path:
    """The folder that holds these artifacts and all they depend on."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pawl-bench"
    pom = POM.format("".join(DEPENDENCY.format(*artifact.split(":")) for artifact in artifacts))
    folder = cache / f"{artifacts[0].split(':')[1]}-{hashlib.sha256(pom.encode()).hexdigest()[:8]}"
    if folder.exists():
        return folder
    note(f"fetching {artifacts[0]}")
    cache.mkdir(parents=True, exist_ok=True)
    with scratch() as project, tempfile.TemporaryDirectory(dir=cache) as partial:
        (project / "pom.xml").write_text(pom)
        (project / "settings.xml").write_text(CENTRAL_ONLY)
        run(
            ["mvn", "-B", "-q", "--global-settings", "settings.xml", "dependency:copy-dependencies"]
            + ["-DincludeScope=runtime", f"-DoutputDirectory={partial}/jars"],
            cwd=project,
        )
        if not folder.exists():  # another process may have been quicker
            Path(partial, "jars").rename(folder)
    return folder


def agroal_stand_in(plugin: Path) -> None:
    """The JDBC sink names Agroal's class as its default pool and cannot load without it, even when told to use c3p0."""
    with scratch() as folder:
        source = folder / "AgroalConnectionProvider.java"
        source.write_text("package org.hibernate.agroal.internal; public class AgroalConnectionProvider {}")
        run([jdk() / "bin/javac", "-d", folder / "classes", source])
        shutil.make_archive(str(folder / "classes"), "zip", folder / "classes")
        shutil.move(folder / "classes.zip", plugin / "agroal-stand-in.jar")


def version(home: Path) -> int:
    found = re.search(r'JAVA_VERSION="(\d+)', (home / "release").read_text())
    return int(found[1]) if found else 0


@functools.cache
def jdk() -> Path:
    """JAVA_HOME if it is set, otherwise the newest JDK installed beside the one on PATH."""
    if home := os.environ.get("JAVA_HOME"):
        return Path(home)
    if not (found := shutil.which("java")):
        raise Failure("java is not on PATH; install JDK 17 or later")
    default = Path(found).resolve().parents[1]
    homes = [release.parent for release in default.parent.glob("*/release")]
    return max((home for home in homes if (home / "bin/java").exists()), key=version, default=default)


def java(*arguments: str | Path) -> list[str | Path]:
    """A java command line with Kafka on its class path."""
    quiet = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-XX:-UsePerfData"]
    return [jdk() / "bin/java", *quiet, "-cp", jars(KAFKA) / "*", *arguments]


def properties(path: Path, settings: Mapping[str, object]) -> Path:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path
