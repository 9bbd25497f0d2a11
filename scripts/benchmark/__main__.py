"""The command line."""

import argparse
import signal
import sys
from pathlib import Path

from . import paths, peers
from .process import Failure, note

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Time Pawl. See docs/performance.md.")
    parser.add_argument("--pawl", type=Path, required=True, help=argparse.SUPPRESS)
    commands = parser.add_subparsers(required=True)
    for name, summary, work, names, rows in (
        ("peers", "beside Kafka Connect and Debezium", peers.compare, peers.WORKLOADS, "2000000"),
        ("paths", "each feature, on small and large inputs", paths.measure, list(paths.CASES), "1000000"),
    ):
        command = commands.add_parser(name, help=summary)
        command.set_defaults(work=work, known=names)
        command.add_argument("--rows", type=int, metavar="N", help=f"rows of a large input (default: {rows})")
        command.add_argument("--seed", type=int, default=1, metavar="S", help="seed of the data (default: 1)")
        command.add_argument("--json", action="store_true", help="print JSON in place of the table")
        command.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(names)} (default: all)")
        if name == "peers":
            command.add_argument("--runs", type=int, default=3, metavar="K", help="runs to take the median of")
    options = parser.parse_args()
    if unknown := set(options.names) - set(options.known):
        parser.error(f"nothing is named {min(unknown)}; choose from {', '.join(options.known)}")
    if getattr(options, "runs", 1) < 1 or not 0 <= options.seed < 2**31:
        parser.error("--runs must be at least 1, and --seed from 0 to 2147483647")
    return options


def interrupt(*_: object) -> None:
    """Unwind once, so that a second signal cannot cut the cleaning up short."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def main() -> int:
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    try:
        options = parse()
        options.work(options)
    except (Failure, OSError) as error:
        note(f"bench: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


sys.exit(main())
