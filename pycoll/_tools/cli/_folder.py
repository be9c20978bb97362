"""`pycoll estimate --write`: run the commands that the estimate would otherwise print."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pycoll._output import write_atomically
from pycoll._tools.cli import job as job_command
from pycoll._tools.cli import map as map_command
from pycoll._tools.estimate.launch import COORDINATES, PLACEMENT, SCRIPT, Launch
from pycoll._tools.job import SCHEDULERS


def write_folder(launch: Launch, report: str) -> None:
    """Write every file, or none."""
    assert launch.folder is not None
    words = [*launch.job_arguments(), "--", *launch.command()]
    arguments = _parse(job_command.add_arguments, words)
    # The paths are as the user typed them, so the job starts where they did.
    job = replace(job_command.read_job(arguments), folder=os.getcwd(), left_to_submitter=True)
    texts = {
        **launch.files(),
        "estimate.txt": report + "\n",
        SCRIPT: SCHEDULERS[arguments.scheduler](job),
    }
    paths = [Path(launch.path(name)) for name in (*texts, PLACEMENT, COORDINATES)]
    for path in paths:
        if os.path.lexists(path):
            raise ValueError(f"{path} exists. Choose another folder for --write, or delete it.")
    launch.folder.mkdir(parents=True, exist_ok=True)
    try:
        for name, text in texts.items():
            write_atomically(launch.path(name), os.fsencode(text))
        if launch.is_placed:
            with contextlib.redirect_stdout(io.StringIO()):
                map_command.run(_parse(map_command.add_arguments, launch.map_arguments() or []))
    except BaseException:
        for path in paths:
            path.unlink(missing_ok=True)
        raise


def _parse(
    add_arguments: Callable[[argparse.ArgumentParser], None], words: list[str]
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="pycoll estimate --write")
    add_arguments(parser)
    return parser.parse_args(words)
