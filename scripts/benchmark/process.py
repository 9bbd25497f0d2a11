"""Child processes, temporary folders and waiting. Nothing here outlives its `with` block."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
PATIENCE = 600  # seconds that any one step may take

Command = Sequence[str | Path]


class Failure(Exception):
    """A step failed or a result was wrong. The message is meant for the user."""


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(command: Command, stdin: str = "", **options: Any) -> str:
    """Run a command to its end and return what it printed."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, **options)
    if done.returncode:
        raise Failure(f"{Path(command[0]).name} failed:\n{(done.stdout + done.stderr)[-3000:]}")
    return str(done.stdout).strip()


def wait_for(what: str, ready: Callable[[], object], every: float = 0.02, seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds} s for {what}")
        time.sleep(every)


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pawl-bench-") as folder:
        yield Path(folder)


@dataclass(frozen=True)
class Spent:
    seconds: float
    cpu_seconds: float
    peak_rss_mib: float


@dataclass(frozen=True)
class Child:
    name: str
    process: subprocess.Popen[bytes]
    log: Path
    started: float

    def finish(self, statuses: Sequence[int] = (0,)) -> Spent:
        """Wait for it to exit with one of the statuses."""
        peak_rss = 0.0
        # Its rusage would count the memory of this process too, which it was forked from.
        while not (ended := os.wait4(self.process.pid, os.WNOHANG))[0]:
            if time.monotonic() - self.started > PATIENCE:
                raise self.failure(f"was still running after {PATIENCE} s")
            peak_rss = max(peak_rss, self.peak_rss_mib())
            time.sleep(0.01)
        seconds = time.monotonic() - self.started
        _, status, usage = ended
        self.process.returncode = os.waitstatus_to_exitcode(status)
        if self.process.returncode not in statuses:
            raise self.failure(f"exited with status {self.process.returncode}")
        return Spent(seconds, usage.ru_utime + usage.ru_stime, peak_rss)

    def failure(self, problem: str) -> Failure:
        return Failure(f"{self.name} {problem}:\n{self.log.read_text(errors='replace')[-3000:]}")

    def check(self) -> None:
        if self.process.poll() is not None:
            raise self.failure(f"exited with status {self.process.returncode}")

    def wait_for(self, what: str, ready: Callable[[], object]) -> None:
        """Wait for a server. A refused connection means "not yet"; its death is a failure."""

        def attempt() -> object:
            self.check()
            try:
                return ready()
            except OSError:
                return False

        wait_for(what, attempt, every=0.1, seconds=120)

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_rss_mib(self) -> float:
        peak = Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2]
        return int(peak.split()[0]) / 1024 if peak else 0  # an exiting process has no memory left to report


@contextmanager
def spawn(name: str, command: Command, stop: int = signal.SIGKILL, **options: Any) -> Iterator[Child]:
    """Run a command in the background, and end it with the signal `stop` on the way out."""
    with tempfile.NamedTemporaryFile(prefix="pawl-bench-", suffix=".log") as log:
        started = time.monotonic()
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **options
        )
        try:
            yield Child(name, process, Path(log.name), started)
        finally:
            process.send_signal(stop)
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
