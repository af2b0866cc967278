"""A process's state, by which a stuck rank and a dead leader are known."""

import os
import shutil
import signal
import subprocess

import pytest

from gpupeer._base import proc


def test_a_name_that_looks_like_a_state_is_not_taken_for_one(tmp_path):
    program = tmp_path / "a) D 1 (b"
    program.symlink_to(shutil.which("sleep"))
    with subprocess.Popen(["sleep", "60"], executable=program) as child:
        try:
            child.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, child.pid, os.WSTOPPED)
            assert b") D " in proc.read(child.pid, "stat")
            stat = proc.stat(child.pid)
        finally:
            child.kill()
    assert (stat.state, stat.parent) == ("T", os.getpid())
    assert stat.started_ticks >= proc.stat(os.getpid()).started_ticks > 0
    with pytest.raises(OSError, match="No such"):
        proc.stat(child.pid)
