"""Pawl beside Kafka Connect and Debezium."""

import argparse
import os

from . import java, report
from .ceiling import Ceiling
from .pawl import Pawl
from .peer import peer
from .process import Failure, note
from .side import Side
from .workloads import STORIES, Bench, Story, bench

WORKLOADS = [workload for story in STORIES for workload in story.workloads]


def measure(stage: Bench, story: Story, options: argparse.Namespace, results: report.Results) -> None:
    """Put each side through one story, one side at a time."""
    wanted = [workload for workload in story.workloads if workload in results]
    rows = options.rows if options.rows and story.resizable else story.rows
    if not wanted:
        return

    def record(name: str, side: Side) -> None:
        for run in range(1, options.runs + 1):
            for workload, sample in story.play(stage, side, rows, wanted):
                if workload in wanted:
                    results[workload].setdefault(name, []).append({"rows": rows, **sample})
                    figures = "  ".join(f"{key}={value:,.1f}" for key, value in sample.items())
                    note(f"{workload:<9}{name:<8}run {run}  {figures}")

    with peer(stage.broker) as worker:
        note(f"warming up the peer for {', '.join(wanted)}")
        for warm_up_rows in story.warm_ups:
            list(story.play(stage, worker, warm_up_rows, wanted))
        record("peer", worker)
    record("pawl", Pawl(options.pawl))
    record("ceiling", Ceiling())


def compare(options: argparse.Namespace) -> None:
    if options.rows is not None and (options.rows < 200_000 or options.rows % 10_000):
        raise Failure("--rows must be a multiple of 10000, and at least 200000")
    results: report.Results = {name: {} for name in WORKLOADS if name in (options.names or WORKLOADS)}
    with bench(options.seed) as stage:
        setting = {
            "cores": len(os.sched_getaffinity(0)),
            "jdk": java.version(java.jdk()),
            "postgres": stage.sources.sql("show server_version").split()[0],
            "seed": options.seed,
            "runs": options.runs,
        }
        for story in STORIES:
            measure(stage, story, options, results)
    print((report.as_json if options.json else report.as_table)(setting, results))
