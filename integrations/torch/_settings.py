"""The settings that a script, a DeepSpeed config or `pycoll run` gives the backend."""

from __future__ import annotations

import dataclasses
import difflib
import os
from collections.abc import Mapping
from typing import Any

import pycoll


@dataclasses.dataclass(frozen=True)
class Settings:
    """None leaves a setting to its PYCOLL_* variable, and then to its default."""

    topology: str | pycoll.Topology | None = None
    algorithm: str | None = None
    timeout: float | None = None
    profile: str | None = None
    aggregators: int | None = None
    threads: int | None = None
    transport: str | None = None
    sums: str | None = None

    @classmethod
    def parse(cls, given: object) -> Settings:
        if given is None:
            return cls()
        if not isinstance(given, Mapping):
            raise TypeError(
                f"pycoll's pg_options must be a dict such as {{'topology': '4x4'}}, not {given!r}"
            )
        return cls(**{key: _checked(key, value) for key, value in given.items()})

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def overridden_by(self, other: Settings) -> Settings:
        return dataclasses.replace(self, **other.given())

    def group_options(self) -> dict[str, Any]:
        options = self.given()
        options.pop("aggregators", None)
        options["timeout_s"] = options.pop("timeout", None)
        return options


_EXPECTED = {
    "topology": "text such as '4x6x16', the path of a coordinate file or a pycoll.Topology",
    "algorithm": "a name such as 'auto' or 'torus'",
    "timeout": "a positive number of seconds",
    "profile": "the path of a machine profile",
    "aggregators": "a whole number of ranks, 0 or more",
    "threads": "a whole number of cores, 1 or more",
    "transport": "'auto', 'mpi' or 'utofu'",
    "sums": "'accurate', 'narrow' or 'reproducible'",
}


def _checked(key: str, value: object) -> Any:
    if key not in _EXPECTED:
        guesses = difflib.get_close_matches(str(key), _EXPECTED, n=1)
        remedy = f"Did you mean {guesses[0]!r}?" if guesses else f"Use {', '.join(_EXPECTED)}."
        raise ValueError(f"pycoll has no setting {key!r}. {remedy}")
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if key == "timeout":
        valid = isinstance(value, (int, float)) and value > 0
    elif key in ("aggregators", "threads"):
        valid = isinstance(value, int) and value >= (1 if key == "threads" else 0)
    else:
        valid = isinstance(value, (str, pycoll.Topology) if key == "topology" else str)
    if value is not None and (isinstance(value, bool) or not valid):
        raise ValueError(f"pycoll's setting {key!r} must be {_EXPECTED[key]}, not {value!r}")
    return value
