"""The table of settings, from which `run`, `bench`, `plan` and `simulate` take their flags."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pycoll._tools.cli._common import one_of, positive_int, timeout, whole_number
from pycoll._tools.plan.planner import ALGORITHMS, SUMS

# These make no group, which would read the variables for them.
_WITHOUT_MPI = ("plan", "simulate", "estimate")


@dataclass(frozen=True)
class Setting:
    name: str  # of the flag, and of the key in pg_options and in the DeepSpeed block
    metavar: str
    read: Callable[[str], Any]
    meaning: str
    default: str  # in words
    commands: tuple[str, ...] = ("run", "bench", "plan", "simulate")
    has_variable: bool = True

    @property
    def variable(self) -> str:
        return f"PYCOLL_{self.name.upper()}"


def _threads(text: str) -> int | None:
    return None if text.strip().lower() == "auto" else positive_int(text)


SETTINGS = (
    Setting(
        "topology",
        "SHAPE",
        str,
        "where the ranks sit: 4x6x16, 3x5:mesh, tofu:2x2x2x2x3x2, switch or a coordinate file",
        "a running job's own",
    ),
    Setting(
        "algorithm",
        "NAME",
        one_of(ALGORITHMS),
        f"one of {', '.join(ALGORITHMS)}",
        "auto",
        commands=("run", "plan", "simulate"),  # bench takes several
    ),
    Setting("profile", "FILE", str, "a machine's figures, from `pycoll tune`", "Fugaku's"),
    Setting(
        "transport",
        "NAME",
        one_of(("auto", "mpi", "utofu")),
        "mpi, utofu, or auto: uTofu if the profile found it right and faster",
        "auto",
    ),
    Setting(
        "threads",
        "N",
        _threads,
        "cores that add and copy for a rank",
        "up to 4 of its own",
    ),
    Setting(
        "timeout",
        "TIME",
        timeout,
        "how long a call may make no progress, such as 90s or 10min",
        "30min",
        commands=("run", "bench"),
    ),
    Setting(
        "sums",
        "KIND",
        one_of(SUMS),
        f"how floats are added: {', '.join(SUMS)}",
        "accurate",
        commands=("run", "bench", "plan", "simulate", "estimate"),
    ),
    Setting(
        "aggregators",
        "N",
        whole_number,
        "ranks that only add for the others: a job's last N, or N more in a plan",
        "none",
        commands=("run", "plan"),
        has_variable=False,
    ),
)


def add_settings(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument_group("settings").add_argument
    for setting in _settings_of(command):
        default = f"${setting.variable}, else " * setting.has_variable + setting.default
        meaning = f"{setting.meaning} (default: {default})"
        add(f"--{setting.name}", metavar=setting.metavar, type=setting.read, help=meaning)


def read_settings(args: argparse.Namespace, command: str) -> dict[str, Any]:
    """Each of the command's settings by its name, or None where the user has not set it."""
    values = {}
    for setting in _settings_of(command):
        value = getattr(args, setting.name)
        text = os.environ.get(setting.variable, "").strip()
        if value is None and text and setting.has_variable and command in _WITHOUT_MPI:
            try:
                value = setting.read(text)
            except argparse.ArgumentTypeError as error:
                raise ValueError(f"{setting.variable}: {error}") from None
        values[setting.name] = value
    if command in ("plan", "simulate"):
        _complete_for_planning(values)
    return values


def group_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Settings as `pycoll.Group` takes them."""
    given = {name: value for name, value in values.items() if value is not None}
    return {"timeout_s" if name == "timeout" else name: value for name, value in given.items()}


def _settings_of(command: str) -> list[Setting]:
    return [setting for setting in SETTINGS if command in setting.commands]


def _complete_for_planning(values: dict[str, Any]) -> None:
    if values["topology"] is None:
        raise ValueError("name the network with --topology, such as 4x6x16, or in PYCOLL_TOPOLOGY.")
    if values["algorithm"] == "mpi":
        raise ValueError("the algorithm `mpi` has no plan of pycoll's. Pass --algorithm auto.")
    values["algorithm"] = values["algorithm"] or "auto"
    values["sums"] = values["sums"] or "accurate"
