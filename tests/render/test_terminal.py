"""Results as text and as JSON."""

import io
import json
import re
import subprocess
import sys

import pytest

import gpupeer
import sample_results as samples
from gpupeer._base.text import format_figure
from gpupeer._cli.output import show, show_devices
from gpupeer._formats.reports import to_json
from gpupeer._model.device import Device, Memory
from gpupeer._model.topology import Attachment, Link, Topology

HOSTILE = "\x1b[2J[red]x[/red]\nPASS\u202e"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown_on(stream, result, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.delenv("NO_COLOR", raising=False)
    show(result, as_json=False)
    stream.seek(0)
    return stream.read()


def test_a_matrix_marks_staged_and_failed_cells_and_says_why():
    cells = {(0, 1): "corrupt", (1, 0): "staged", (2, 0): "unsupported", (1, 2): 24.04}
    assert str(samples.pair_matrix(3, cells=cells)).splitlines() == [
        "Bandwidth, GB/s: copy engine, write (simulated)",
        "from \\ to  GPU 0    GPU 1  GPU 2",
        "GPU 0       1500  CORRUPT  370.0",
        "GPU 1      370.0*    1500   24.0",
        "GPU 2        n/a    370.0   1500",
        "* staged through host memory",
        "GPU 0 to GPU 1: 16 bytes were wrong",
    ]


@pytest.mark.parametrize(
    ("value", "words"),
    [(0.004, "0.004"), (0.31, "0.31"), (9.999, "10.0"), (999.99, "1000"), (49000.0, "49000")],
)
def test_a_figure_keeps_its_leading_digits(value, words):
    assert format_figure(value) == words


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_sixteen_gpus_are_neither_wrapped_nor_cut(stream, monkeypatch):
    lines = shown_on(stream(), samples.pair_matrix(16), monkeypatch).splitlines()
    assert [line.count("370.0") for line in lines[2:]] == [15] * 16


def test_a_terminal_wraps_a_finding_between_words_but_never_within_a_command(monkeypatch):
    output = shown_on(Terminal(), samples.report(findings=(samples.SLOW_LINK,)), monkeypatch)
    lines = re.sub(r"\x1b\[\d+(;\d+)*m", "", output).splitlines()
    assert lines[2:4] == ["FAIL  GPU 1 to GPU 0 is slow: 24 GB/s.", "      [slow-link]"]
    assert "      `nvidia-smi nvlink -s -i 0000:11:00.0`." in lines


def test_only_a_terminal_gets_colour(monkeypatch):
    assert "\x1b[" in shown_on(Terminal(), samples.report(), monkeypatch)
    assert shown_on(io.StringIO(), samples.report(), monkeypatch) == f"{samples.report()}\n"


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_names_cannot_act_on_a_terminal(stream, monkeypatch):
    finding = gpupeer.Finding("hang", "fail", HOSTILE, HOSTILE, seen=(HOSTILE,))
    report = samples.report(host=HOSTILE, devices=samples.devices(2, HOSTILE), findings=(finding,))
    output = shown_on(stream(), report, monkeypatch)
    assert output.count(r"\x1b[2J[red]x[/red]\nPASS\u202e") == 6
    assert "\x1b[2J" not in output


def test_an_ascii_terminal_gets_ascii(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    output = shown_on(stream, samples.report(host="nœud"), monkeypatch)
    assert r"n\u0153ud: 2 x Model X" in output
    assert "Latency, us" in output


def test_a_report_leads_with_its_verdict_then_its_failures():
    note = gpupeer.Finding("no-peer-access", "info", "By design.")
    assert str(samples.report(findings=(note, samples.SLOW_LINK))).splitlines()[:8] == [
        "FAIL  node-1: 2 × Model X (simulated)",
        "",
        "FAIL  GPU 1 to GPU 0 is slow: 24 GB/s. [slow-link]",
        "      Seen: 0 of 18 links are active.",
        "      Suspected: a badly seated board.",
        "      Next: run `nvidia-smi nvlink -s -i 0000:11:00.0`.",
        "",
        "INFO  By design. [no-peer-access]",
    ]


def test_a_report_marks_the_figures_that_a_finding_names():
    text = str(samples.report(cells={(1, 0): 24.0}, findings=(samples.SLOW_LINK,)))
    assert [word for word in text.split() if word[1:].endswith("!")] == ["24.0!", "47.0!"]


def test_a_healthy_report_fits_a_screen():
    assert len(str(samples.report(8)).splitlines()) <= 30


def test_a_report_says_when_there_were_no_pairs():
    assert "no pairs" in str(samples.report(1))
    assert "no pairs" not in str(samples.report(2))


def test_a_topology_shows_what_is_missing_and_never_takes_unknown_for_zero():
    gpus = {0: Attachment(0, 4, 4, 16, nvlinks_active=0, nvlinks_expected=12), 1: Attachment(1)}
    text = str(Topology(gpus, {(0, 1): Link("SYS", peer_access=False)}, notes=("no NVML",)))
    rows = [line.split() for line in text.splitlines()]
    assert ["GPU", "0", "X", "SYS*"] in rows
    assert ["GPU", "1", "?", "?", "?", "?"] in rows
    assert all(words in text for words in ("PCIe 4 x4 of x16", "0 of 12", "no NVML"))
    assert "simulated" not in text


def test_a_topology_gives_the_range_of_line_rates_for_each_kind_of_link():
    links = {
        (0, 1): Link("NV12", line_rate=300.0),
        (1, 0): Link("NV12", line_rate=300.001),
        (0, 2): Link("PIX", line_rate=31.508),
        (1, 2): Link("PIX", line_rate=15.754),
        (2, 0): Link("SYS"),
    }
    text = str(Topology({gpu: Attachment(gpu) for gpu in range(3)}, links))
    assert "Line rate, one way: NV12 300 GB/s, PIX 15.8 to 31.5 GB/s" in text.splitlines()


def test_a_sweep_shows_its_peak(capsys):
    assert "Peak 369.7 GB/s; half of it at 707.5 KiB." in str(samples.sweep())
    show(samples.sweep(), as_json=True)
    document = json.loads(capsys.readouterr().out)
    assert (document["src"], document["dst"], document["half_peak_size"]) == ("host", 1, 724440)


def test_a_matrix_has_the_same_json_alone_and_in_a_report(capsys):
    report = samples.report(cells={(0, 1): "error"})
    show(report.matrices["bandwidth"], as_json=True)
    document = json.loads(capsys.readouterr().out)
    assert document == to_json(report)["matrices"]["bandwidth"]
    assert (document["simulated"], document["values"][0]) == (True, [1500, None])


def test_devices_are_listed_with_their_memory(capsys):
    devices, memory = [*samples.devices(1), Device(1)], [Memory(3 << 30, 1 << 30, 4 << 30), None]
    show_devices(devices, memory, simulated=True, as_json=False)
    text = capsys.readouterr().out
    assert all(words in text for words in ("simulated", "0000:10:00.0", "3 GiB", "GPU-00000000"))
    show_devices(devices, memory, simulated=True, as_json=True)
    first, second = json.loads(capsys.readouterr().out)["devices"]
    assert first["memory"] == {"free": 3 << 30, "used": 1 << 30, "total": 4 << 30}
    assert (second["name"], second["memory"]) == (None, None)


def test_piped_output_of_a_report_without_figures_imports_no_heavy_library():
    script = (
        "import sys, gpupeer; from gpupeer._cli.output import show;"
        "show(gpupeer.Report('node'), False); show(gpupeer.Topology({}), False);"
        "sys.exit(str({'numpy', 'rich', 'matplotlib', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b"set()\n"
