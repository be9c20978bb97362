"""A request for a batch job, and the parts of a script that all schedulers share."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Literal

# Schedulers read directives with quoting rules of their own, so only plain words go there.
_JOB_NAME = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,62}")
_SITE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._@+-]*")
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")

ALL_CORES: Final = "all"  # as `threads`: whole nodes, whose ranks share the cores equally


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    shape: str
    time_limit_s: int = 3600
    ranks_per_node: int = 1
    threads: int | Literal["all"] | None = None
    name: str = "pycoll"
    account: str | None = None
    queue: str | None = None
    setup: str | None = None
    environment: Sequence[str] = ()
    volumes: Sequence[str] = ()
    vcoordfile: str | None = None
    folder: str | None = None  # to run in, if not the one that the job is submitted from
    left_to_submitter: bool = False  # whether a missing account or queue will be given later

    def __post_init__(self) -> None:
        if not self.command or not self.command[0] or self.command[0].startswith("-"):
            raise ValueError("name the program to run after `--`, as in `-- python train.py`")
        if _ASSIGNMENT.match(self.command[0]):
            raise ValueError(f"{self.command[0]!r} is not a program; pass it with --env")
        if ":" in self.command:
            raise ValueError(
                "launchers read a lone ':' as the start of a second program; "
                "put the command in a script of its own"
            )
        if not _JOB_NAME.fullmatch(self.name):
            raise ValueError(
                f"--name {self.name!r}: start with a letter, and use at most 63 letters, digits, "
                "'.', '_' and '-'"
            )
        for option, word in (("--account", self.account), ("--queue", self.queue)):
            if word is not None and not _SITE_NAME.fullmatch(word):
                raise ValueError(f"{option} {word!r}: use only letters, digits and . _ @ + -")
        for option, count in (
            ("--ranks-per-node", self.ranks_per_node),
            ("--threads", self.threads),
        ):
            if isinstance(count, int) and count < 1:
                raise ValueError(f"{option} {count}: pass 1 or more")
        if self.time_limit_s < 60:
            raise ValueError(f"--time {self.clock}: pass a minute or more")
        for assignment in self.environment:
            if not _ASSIGNMENT.match(assignment):
                raise ValueError(f"--env {assignment!r}: write NAME=VALUE")

    def node_count(self, scheduler: str) -> int:
        """The shape for a scheduler that knows only how many nodes to give."""
        if self.volumes:
            raise ValueError(f"--volume is for Fugaku, not {scheduler}")
        if not re.fullmatch("[0-9]+", self.shape) or int(self.shape) < 1:
            raise ValueError(
                f"--shape {self.shape!r}: {scheduler} allocates a number of nodes, not a shape; "
                "pass 1 or more, and describe the network with --env PYCOLL_TOPOLOGY=..."
            )
        return int(self.shape)

    @property
    def clock(self) -> str:
        minutes, seconds = divmod(self.time_limit_s, 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def quote(word: str) -> str:
    """Quote `word` for bash on one line, so that no part of it can pass for a directive."""
    if word.isprintable():
        return shlex.quote(word)
    plain = frozenset(range(0x20, 0x7F)) - frozenset(b"'\\")
    escaped = (chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(escaped)}'"


def render(
    job: Job,
    directives: Sequence[str],
    launcher: Sequence[str],
    *,
    threads: str,
    submitted_from: str | None = None,
    before_setup: Sequence[str] = (),
    after_setup: Sequence[str] = (),
) -> str:
    """Join a script. What is in `job` gets quoted; all else is shell text."""
    lines = ["#!/bin/bash", *directives, "", "# shellcheck disable=SC1090,SC1091,SC2016"]
    if folder := quote(job.folder) if job.folder else submitted_from:
        lines.append(f"cd {folder} || exit")
    lines += before_setup
    # Without a slash, `source` searches PATH.
    setup = [f"source {quote(os.path.join('.', job.setup))} || exit"] if job.setup else []
    # The set-up may change the default number of threads, but not one that was asked for.
    export = [f"export OMP_NUM_THREADS={threads}"]
    lines += export + setup if job.threads is None else setup + export
    for assignment in job.environment:
        name, value = assignment.split("=", 1)
        lines.append(f"export {name}={quote(value)}")
    lines += [*after_setup, "", " ".join([*launcher, *map(quote, job.command)])]
    return "\n".join(lines) + "\n"
