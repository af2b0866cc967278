"""Where this process stands in its job, going by its launcher's variables."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import NamedTuple

from gpupeer._base import proc


class Launch(NamedTuple):
    identity: str  # the same for a node's ranks, and for no other launch or restart
    rank: str
    node: int | None = None
    local_size: int | None = None  # ranks on this node
    node_count: int | None = None
    local_rank: int | None = None

    def node_of(self, rank: int, world_size: int) -> int | None:
        """Known where every node has as many ranks, which launchers number node by node."""
        if self.local_size and self.local_size * (self.node_count or 0) == world_size:
            return rank // self.local_size
        return None


def current_launch() -> Launch | None:
    """None without a launcher. torchrun comes first, because srun often starts it."""
    srun = _srun() if "SLURM_STEP_ID" in os.environ and "SLURM_LOCALID" in os.environ else None
    return _torchrun() if "LOCAL_RANK" in os.environ and not _is_only_srun(srun) else srun


def _is_only_srun(srun: Launch | None) -> bool:
    """Whether LOCAL_RANK is a copy of Slurm's, which many scripts make for PyTorch's sake."""
    if srun is None or "TORCHELASTIC_RUN_ID" in os.environ or srun.rank != _values("LOCAL_RANK"):
        return False
    ranks = _number("LOCAL_WORLD_SIZE") or _number("LOCAL_SIZE")  # the second is DeepSpeed's
    return ranks in (None, srun.local_size)


def started_s() -> float:
    """When this process began, on CLOCK_BOOTTIME; 0 if the kernel does not say."""
    with suppress(OSError):
        return proc.stat(os.getpid()).started_ticks / os.sysconf("SC_CLK_TCK")
    return 0


def is_running(pid: int) -> bool:
    with suppress(OSError):
        return proc.stat(pid).state != "Z"
    return False


def _torchrun() -> Launch:
    # These variables repeat from one launch to the next, so the launcher's process is added.
    job = _values("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT")
    return Launch(
        f"torchrun {job} {_launcher_process()}",
        _values("RANK", "LOCAL_RANK"),
        _number("GROUP_RANK"),
        _number("LOCAL_WORLD_SIZE"),
        _number("GROUP_WORLD_SIZE"),
        _number("LOCAL_RANK"),
    )


def _srun() -> Launch:
    job = _values("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")
    node, nodes = _number("SLURM_NODEID"), _number("SLURM_STEP_NUM_NODES")
    rank, tasks = _values("SLURM_LOCALID"), _slurm_tasks_on(node)
    return Launch(f"srun {job}", rank, node, tasks, nodes, _number("SLURM_LOCALID"))


def _slurm_tasks_on(node: int | None) -> int | None:
    """Slurm writes "8(x3),4" for three nodes of eight tasks and one of four."""
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    nodes_so_far = 0
    for tasks, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout):
        nodes_so_far += int(repeats or 1)
        if node is not None and node < nodes_so_far:
            return int(tasks)
    return None


def _launcher_process() -> str:
    """The nearest ancestor that is not itself a rank, as a wrapper script is, and its start."""
    pid, started = os.getppid(), ""
    with suppress(OSError):
        while True:
            stat = proc.stat(pid)
            parent, started = stat.parent, str(stat.started_ticks)
            environment = proc.read(pid, "environ").split(b"\0")
            if not parent or not any(entry.startswith(b"LOCAL_RANK=") for entry in environment):
                break
            pid = parent
    return f"{pid}@{started}"


def _values(*names: str) -> str:
    return "/".join(os.environ.get(name, "") for name in names)


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None
