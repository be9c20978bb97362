"""Scripts for Fugaku's `pjsub`, with the limits published in RIKEN's user guide 1.52."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass

from pycoll._tools.job.job import Job, quote, render

_CORES = 48
_MACHINE_NODES = 158_976
_MACHINE_SHAPES = {1: (_MACHINE_NODES,), 2: (144, 1104), 3: (48, 69, 48)}
_MODES = ("torus", "mesh", "noncont")
_ROTATION_LOCKS = ("strict", "strict-io")
_SPACK_VOLUME = "/vol0004"

# Fewest nodes, most nodes, most hours. Other groups are passed on unchecked.
_RESOURCE_GROUPS = {"small": (1, 384, 72), "large": (385, 12_288, 24)}


@dataclass(frozen=True)
class _Shape:
    sides: tuple[int, ...]
    mode: str
    lock: str | None

    @property
    def nodes(self) -> int:
        return math.prod(self.sides)

    def __str__(self) -> str:
        return ":".join(filter(None, ("x".join(map(str, self.sides)), self.mode, self.lock)))


def script(job: Job) -> str:
    shape = _parse_shape(job.shape)
    _check_fit(shape)
    threads = job.threads or max(1, _CORES // job.ranks_per_node)
    if job.ranks_per_node * threads > _CORES:
        raise ValueError(
            f"{job.ranks_per_node} ranks of {threads} threads need more than a node's {_CORES} "
            "cores; lower --ranks-per-node or --threads"
        )
    for volume in job.volumes:
        if not re.fullmatch("/vol[0-9]{4}", volume):
            raise ValueError(f"--volume {volume!r}: name a data volume, such as /vol0003")
    options = [
        f'--name "{job.name}"',
        f"-g {_project_group(job)}",
        f'-L "rscgrp={_resource_group(job, shape)}"',
        f'-L "node={shape}"',
        f'-L "elapse={job.clock}"',
        f'--mpi "max-proc-per-node={job.ranks_per_node}"',
        f"-x PJM_LLIO_GFSCACHE={':'.join(sorted({_SPACK_VOLUME, *job.volumes}))}",
        "-j",
    ]
    preamble = [
        'cd "$PJM_O_WORKDIR" || exit',
        f"export OMP_NUM_THREADS={threads}",
        "# Each rank that prints gets a file under output.JOBID/.",
        "export PLE_MPI_STD_EMPTYFILE=off",
    ]
    launcher = ["mpiexec", "-n", str(shape.nodes * job.ranks_per_node)]
    if job.vcoordfile is not None:
        launcher += ["--vcoordfile", quote(job.vcoordfile)]
    return render(job, [f"#PJM {option}" for option in options], preamble, launcher)


def _parse_shape(text: str) -> _Shape:
    size, *suffixes = text.lower().split(":")
    modes = [word for word in suffixes if word in _MODES]
    locks = [word for word in suffixes if word in _ROTATION_LOCKS]
    if (
        not re.fullmatch("[1-9][0-9]*(x[1-9][0-9]*){0,2}", size)
        or max(len(modes), len(locks)) > 1
        or len(modes + locks) < len(suffixes)
    ):
        raise ValueError(
            f"--shape {text!r}: Fugaku allocates logical shapes N, XxY or XxYxZ, optionally with "
            "one of :torus, :mesh and :noncont and one of :strict and :strict-io"
        )
    sides = tuple(map(int, size.split("x")))
    shape = _Shape(sides, modes[0] if modes else "torus", locks[0] if locks else None)
    if shape.lock and len(sides) != 3:
        raise ValueError(f"--shape {text!r}: :{shape.lock} needs three axes; add some or drop it")
    if shape.lock == "strict-io" and shape.mode != "torus":
        raise ValueError(f"--shape {text!r}: :strict-io needs :torus; use :strict instead")
    return shape


def _check_fit(shape: _Shape) -> None:
    if shape.nodes > _MACHINE_NODES:
        raise ValueError(f"--shape {shape} is {shape.nodes} nodes; Fugaku has {_MACHINE_NODES}")
    if shape.mode == "noncont":
        return
    machine = _MACHINE_SHAPES[len(shape.sides)]
    rotations = [shape.sides] if shape.lock else itertools.permutations(shape.sides)
    if not any(all(a <= b for a, b in zip(sides, machine)) for sides in rotations):
        remedy = f"reorder the axes or drop :{shape.lock}" if shape.lock else "shorten an axis"
        raise ValueError(
            f"--shape {shape} does not fit in Fugaku's {'x'.join(map(str, machine))}; {remedy}"
        )


def _project_group(job: Job) -> str:
    if job.account in (None, "fugaku"):
        raise ValueError("pass your project's group with --account; `id -Gn` lists your groups")
    if job.account == "trial" and not (job.queue or "").startswith("spot-"):
        raise ValueError("the group `trial` needs --queue spot-small, spot-middle or spot-large")
    return str(job.account)


def _resource_group(job: Job, shape: _Shape) -> str:
    name = job.queue or ("small" if shape.nodes <= _RESOURCE_GROUPS["small"][1] else "large")
    if name in ("int", "spot-int"):
        raise ValueError(f"--queue {name} is for interactive jobs; use small or spot-small")
    if name in _RESOURCE_GROUPS:
        fewest, most, hours = _RESOURCE_GROUPS[name]
        if not fewest <= shape.nodes <= most:
            raise ValueError(
                f"the resource group `{name}` takes {fewest} to {most} nodes, and {shape} is "
                f"{shape.nodes}; change the shape, or name another group with --queue"
            )
        if job.time_limit_s > hours * 3600:
            raise ValueError(f"--time {job.clock}: the resource group `{name}` allows {hours}h")
    return name
