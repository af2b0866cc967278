"""What the kernel says of a process. Each call raises OSError once the process has gone."""

from __future__ import annotations

from typing import NamedTuple


class Stat(NamedTuple):
    state: str  # as `ps` shows it: T is stopped, D in an uninterruptible call, Z a zombie
    parent: int
    started_ticks: int  # since boot


def read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()


def stat(pid: int) -> Stat:
    # The program's name comes first, in brackets, and may itself hold spaces and brackets.
    fields = read(pid, "stat").rpartition(b")")[2].split()
    return Stat(fields[0].decode(), int(fields[1]), int(fields[19]))
