"""Scripts for Fugaku's `pjsub`, with the limits published in RIKEN's user guide 1.52."""

from __future__ import annotations

import itertools
import math
import os
import re
from dataclasses import dataclass

from pycoll._tools.job.job import Job, quote, render

CORES = 48
_MACHINE_NODES = 158_976
_MACHINE_SHAPES = {1: (_MACHINE_NODES,), 2: (144, 1104), 3: (48, 69, 48)}
_MODES = ("torus", "mesh", "noncont")
_ROTATION_LOCKS = ("strict", "strict-io")
_SPACK_VOLUME = "/vol0004"
# A data area is also known as /vol0N0M/data, where N is its volume.
_VOLUME = re.compile("/vol(?:000([2-6])|0([2-6])0[0-7])(/|$)")
STAGED_FROM_RANKS = 1000

# Fewest nodes, most nodes, most hours. Other groups are passed on unchecked.
_RESOURCE_GROUPS = {"small": (1, 384, 72), "large": (385, 12_288, 24)}
_MOST_SCATTERED_NODES = 384  # the groups for larger jobs allocate only tori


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
    threads = job.threads if isinstance(job.threads, int) else max(1, CORES // job.ranks_per_node)
    if job.ranks_per_node * threads > CORES:
        raise ValueError(
            f"{job.ranks_per_node} ranks of {threads} threads need more than a node's {CORES} "
            "cores; lower --ranks-per-node or --threads"
        )
    project, resources = _project_group(job), _resource_group(job, shape)
    options = [
        f'--name "{job.name}"',
        project and f"-g {project}",
        resources and f'-L "rscgrp={resources}"',
        f'-L "node={shape}"',
        f'-L "elapse={job.clock}"',
        f'--mpi "max-proc-per-node={job.ranks_per_node}"',
        f"-x PJM_LLIO_GFSCACHE={':'.join(_volumes(job))}",
        "-j",
    ]
    ranks = shape.nodes * job.ranks_per_node
    preamble = [
        "# Each rank that prints gets a file under output.JOBID/.",
        "export PLE_MPI_STD_EMPTYFILE=off",
    ]
    if list(job.command[:2]) == ["pycoll", "run"]:
        preamble += [
            "# Each communicator that pycoll makes would take barrier gates, and never use them.",
            "export OMPI_MCA_coll_tbi_use_on_comm_dup=0",
        ]
    if ranks >= STAGED_FROM_RANKS and (inputs := _inputs(job)):
        preamble += [
            "# Files that every rank reads must be staged, before anything opens them.",
            f"printf '%s\\0' {' '.join(map(quote, inputs))} | while read -r -d '' file; do",
            '    [[ ! -f $file ]] || llio_transfer "$file" || exit',
            "done || exit",
        ]
    launcher = ["mpiexec", "-n", str(ranks)]
    if job.vcoordfile is not None:
        launcher += ["--vcoordfile", quote(job.vcoordfile)]
    return render(
        job,
        [f"#PJM {option}" for option in options if option],
        launcher,
        threads=str(threads),
        submitted_from='"$PJM_O_WORKDIR"',
        before_setup=preamble,
    )


def default_group(nodes: int) -> tuple[str, int] | None:
    """The resource group for a job of that size, and its time limit in seconds."""
    groups = _RESOURCE_GROUPS.items()
    return next(((name, hours * 3600) for name, (_, most, hours) in groups if nodes <= most), None)


def _volumes(job: Job) -> list[str]:
    """Those that were named, Spack's, and those of the job's folder and of any path in it."""
    for volume in job.volumes:
        if not _VOLUME.match(volume):
            raise ValueError(f"--volume {volume!r}: name a data volume, /vol0002 to /vol0006")
    values = [assignment.partition("=")[2] for assignment in job.environment]
    volumes = {_SPACK_VOLUME}
    for path in (*job.volumes, job.folder or ".", job.setup or ".", *job.command, *values):
        for spelling in (path, os.path.realpath(path)):
            if found := _VOLUME.match(spelling):
                volumes.add(f"/vol000{found[1] or found[2]}")
    return sorted(volumes)


def _inputs(job: Job) -> list[str]:
    """Staging makes a file read-only, so these are only the files that no rank writes."""
    program, *arguments = job.command
    files = [program] if "/" in program else []
    for earlier, word in zip(job.command, arguments):
        if word.endswith(".py") or earlier == "--deepspeed_config":
            files.append(word)
    for name, _, value in (assignment.partition("=") for assignment in job.environment):
        if name in ("PYCOLL_PROFILE", "PYCOLL_TOPOLOGY"):
            files.append(value)
    return list(dict.fromkeys(os.path.join(".", file) for file in files))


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


def _project_group(job: Job) -> str | None:
    if job.account is None and job.left_to_submitter:
        return None
    if job.account in (None, "fugaku"):
        raise ValueError("pass your project's group with --account; `id -Gn` lists your groups")
    if job.account == "trial" and not (job.queue or "").startswith("spot-"):
        raise ValueError("the group `trial` needs --queue spot-small, spot-middle or spot-large")
    return str(job.account)


def _resource_group(job: Job, shape: _Shape) -> str | None:
    if shape.mode != "torus" and (
        shape.nodes > _MOST_SCATTERED_NODES or (job.queue or "").endswith("-torus")
    ):
        raise ValueError(
            f"--shape {shape}: the resource groups for more than {_MOST_SCATTERED_NODES} nodes, "
            f"and those named *-torus, allocate only tori; drop :{shape.mode}"
        )
    usual = default_group(shape.nodes)
    if job.queue is None and usual is None and job.left_to_submitter:
        return None
    name = job.queue or (usual[0] if usual else "large")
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
