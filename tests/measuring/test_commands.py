import json
import re
import subprocess
import sys

import pytest

import gpupeer
from gpupeer import _cli


@pytest.mark.parametrize(
    "command", ["devices", "topology", "bandwidth", "latency", "host-bandwidth", "sweep host 1"]
)
def test_each_command_prints_a_table_or_json_alone_and_says_simulated(cli, command):
    text = cli(*command.split(), "--simulate", "pcie-2")
    assert text.returncode == 0
    assert "simulated" in text.stdout
    assert not text.stderr
    assert json.loads(cli("--simulate", "pcie-2", *command.split(), "--json").stdout)["simulated"]


def test_options_mirror_the_python_arguments(simulate, cli):
    simulate("hgx-h100")
    flags = "--devices 5,2 7 --engine tma --op read --route direct --bidirectional --size 2MiB"
    result = json.loads(cli("bandwidth", *flags.split(), "--samples", 4, "--json").stdout)
    wanted = {"engine": "tma", "op": "read", "route": "direct", "size": 2 << 20, "samples": 4}
    assert result["rows"] == [5, 2, 7]
    assert wanted.items() <= result["settings"].items()
    assert result["settings"]["bidirectional"]
    assert not json.loads(cli("host-bandwidth", "--pageable", "--json").stdout)["settings"][
        "pinned"
    ]


def test_a_failed_cell_is_null_a_warning_and_status_1(simulate, cli):
    simulate("pcie-2", {"kind": "drop", "src": 1})
    done = cli("bandwidth", "--json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["values"][1][0] is None
    assert done.stderr.startswith("gpupeer: warning: simulated bandwidth: 1 of 4 cells failed")


@pytest.mark.parametrize(
    "flags", ["--devices 9", "--size 9TiB", "--engine dma", "--timeout 0", "--simulate \x1b[2J"]
)
def test_bad_arguments_give_status_2_and_no_traceback(simulate, cli, flags):
    simulate("pcie-2")
    done = cli("bandwidth", *flags.split())
    assert done.returncode == 2
    assert "error" in done.stderr
    assert "Traceback" not in done.stderr
    assert "\x1b" not in done.stderr


def test_a_bug_gives_status_4_so_that_no_healthy_node_is_drained(monkeypatch, capsys):
    monkeypatch.setattr("gpupeer.bandwidth", lambda: 1 / 0)
    assert _cli.main(["bandwidth"]) == 4
    assert "bug in gpupeer" in capsys.readouterr().err


def test_a_closed_pipe_ends_the_command_quietly(simulate):
    simulate("single")
    command = [sys.executable, "-m", "gpupeer", "bandwidth"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_the_version_describes_the_build(cli):
    done = cli("--version")
    name, build = done.stdout.splitlines()
    assert (done.returncode, name) == (0, f"gpupeer {gpupeer.__version__}")
    assert re.fullmatch(r"built with CUDA 1[23]\.\d from .+, for ((sm|compute)_\d+ ?)+", build)


@pytest.mark.parametrize("command", [["bandwidth"], ["compat", "nvbandwidth"]])
def test_measuring_does_not_wait_for_the_judge_to_be_imported(simulate, run_python, command):
    simulate("single")
    printed = run_python(f"""
        import sys
        from gpupeer._cli import main
        assert main({command}) == 0
        print("gpupeer._judge" in sys.modules)
    """)
    assert printed.splitlines()[-1] == "False"


@pytest.mark.parametrize(("entry", "is_spared"), [("program", True), ("main", False)])
def test_only_a_process_of_its_own_is_spared_garbage_collection(
    simulate, run_python, entry, is_spared
):
    simulate("single")
    printed = run_python(f"""
        import gc, sys
        from gpupeer._cli import {entry}
        sys.argv[1:], passes, frozen = ["check"], [], gc.get_freeze_count()
        gc.callbacks.append(lambda *_: passes.append(1))
        assert {entry}() == 0
        assert gc.isenabled()  # a burn-in's memory must stay flat
        print(not passes, gc.get_freeze_count() > frozen)
    """)
    assert printed.splitlines()[-1] == f"{is_spared} {is_spared}"


def test_the_command_starts_no_threads_for_linear_algebra(simulate, run_python, monkeypatch):
    simulate("single")
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    printed = run_python("""
        import os, sys
        from gpupeer._cli import program
        sys.argv[1:] = ["bandwidth"]
        assert program() == 0
        print("numpy" in sys.modules, len(os.listdir("/proc/self/task")))
    """)
    assert printed.splitlines()[-1] == "True 1"
