"""The commands that call the Python function of the same name, and print what it returns."""

from __future__ import annotations

import argparse
from typing import Any

import gpupeer
from gpupeer._cli import options, output
from gpupeer._model.measure import CHOICES

# The options of each command, beyond those of every run. Each is the function's argument too.
_COMMANDS = {
    "topology": "--devices",
    "bandwidth": "--devices --engine --op --route --bidirectional --size --samples",
    "latency": "--devices --method --op --route --size --samples",
    "host-bandwidth": "--devices --engine --bidirectional --pinned --pageable --size --samples",
    "sweep": "src dst --sizes --engine --op --route --pinned --pageable --samples",
    "collective": "name --devices --sizes",
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "src": {"help": 'where data comes from: a GPU, or "host"'},
    "dst": {"help": 'where it goes: a GPU, or "host"'},
    "name": {"nargs": "?", "help": "default: all_reduce"},
    "--devices": options.DEVICES,
    "--engine": {"help": "what moves the data (default: copy)"},
    "--method": {"help": "GPU time of a 16-byte copy (default), its CPU time, or a dependent load"},
    "--op": {"help": "who issues the copy: the source (default), or the destination"},
    "--route": {"help": "default: direct where possible"},
    "--bidirectional": {"action": "store_true", "help": "both directions' bytes over one interval"},
    "--pinned": {
        "action": argparse.BooleanOptionalAction,
        "help": "pinned host memory (default), or pageable",
    },
    "--pageable": {
        "dest": "pinned",
        "action": "store_const",
        "const": False,
        "help": "same as --no-pinned",
    },
    "--size": {"help": "bytes in each copy, such as 64MiB (default: adapts)"},
    "--sizes": {
        **options.DEVICES,
        "metavar": "SIZE",
        "help": "as in 4KiB,1MiB (default: from 1 KiB to 256 MiB, or 1 GiB for a collective)",
    },
    "--samples": {"type": int, "help": "samples for each cell (default: adapts)"},
}


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    names = []
    for flag in _COMMANDS[command].split():
        action = parser.add_argument(flag, **_OPTIONS[flag])
        action.choices = CHOICES.get(action.dest)
        names.append(action.dest)
    options.add_run_options(parser)
    options.add_json(parser)
    parser.set_defaults(function=command.replace("-", "_"), names=names)


def run(arguments: argparse.Namespace) -> int:
    given = options.given(arguments, *arguments.names, "timeout", "progress")
    result = getattr(gpupeer, arguments.function)(**given)
    output.show(result, arguments.json)
    return 0 if getattr(result, "ok", True) else 1  # a topology has no cells to fail
