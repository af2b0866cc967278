"""The time and memory of whole processes."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

GPUPEER = [sys.executable, "-m", "gpupeer"]

# At the lowest priority, so that it takes the memory's bandwidth and leaves others their cores.
MEMORY_LOAD = """
import os, sys, numpy
os.nice(19)
source, destination = numpy.ones((2, 256 << 20), numpy.uint8)
print(flush=True)
while os.getppid() == int(sys.argv[1]):
    numpy.copyto(destination, source)
"""


class Run(NamedTuple):
    seconds: float
    output: str


def run_timed(command: list[str], status: int = 0) -> Run:
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode != status:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return Run(seconds, done.stdout)


Runs = dict[str, list[Run]]


def alternate(commands: Mapping[str, list[str]], rounds: int) -> Runs:
    """In turns, so that all of them meet the same spells of others' load."""
    runs: Runs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(run_timed(command))
    return runs


@contextmanager
def running(script: str, *arguments: str) -> Iterator[None]:
    """Runs a Python script beside the block, which starts once the script has printed a line."""
    command = [sys.executable, "-c", script, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            if not (process.stdout and process.stdout.readline()):
                raise SystemExit(f"this load did not start:{script}")
            yield
        finally:
            process.kill()


@contextmanager
def memory_load(processes: int) -> Iterator[None]:
    """Keeps the host's memory busy, as data loaders or a shared server's other users do."""
    with ExitStack() as stack:
        for _ in range(processes):
            stack.enter_context(running(MEMORY_LOAD, str(os.getpid())))
        yield


def peak_memory_mb(command: list[str]) -> float:
    """The sum of the resident peaks of a process and its children: at least their joint peak."""
    peaks_kib: dict[int, int] = {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            for path in Path("/proc").glob("[0-9]*/status"):
                with suppress(OSError, KeyError):  # it has exited, or is a kernel thread
                    status = dict(line.split(":", 1) for line in path.read_text().splitlines())
                    if process.pid in (int(status["Pid"]), int(status["PPid"])):
                        peaks_kib[int(status["Pid"])] = int(status["VmHWM"].split()[0])
    return sum(peaks_kib.values()) * 1024 / 1e6
