"""`pycoll info`: what a job started the same way would use."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
from typing import Any

from pycoll import Group, _mpi
from pycoll._native import ffi, lib
from pycoll._tools.cli import _common
from pycoll._tools.plan.planner import Placement


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_json_argument(parser)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def _describe_topology(comm: Any) -> dict[str, Any]:
    named = os.environ.get("PYCOLL_TOPOLOGY", "")
    if comm.size == 1 and named not in ("", "switch"):
        placement = Placement(named)  # without mpiexec, describe the job that it is meant for
    else:
        with Group(comm) as group:
            placement = Placement(group.topology, group.size)
    embedding = placement.embedding
    return {
        "name": placement.name,
        "ranks": placement.ranks,
        "nodes": placement.nodes,
        "ranks_per_node": [embedding.fewest_local, embedding.most_local],
        "connected": embedding.gap.hops <= 1,
        "torus_axes": [
            {"length": axis.length, "closed": bool(axis.closed)}
            for axis in embedding.torus.axis[0 : embedding.torus.axes]
        ],
    }


def _as_text(report: dict[str, Any]) -> str:
    topology = report["topology"]
    per_node = " to ".join(map(str, sorted(set(topology["ranks_per_node"]))))
    axes = [
        f"{'cycle' if a['closed'] else 'line'} of {a['length']}" for a in topology["torus_axes"]
    ]
    lines = {
        "pycoll": f"{report['pycoll']} on Python {report['python']}, {report['machine']}",
        "MPI": f"{report['mpi']}, through mpi4py {report['mpi4py']}",
        "Threads": report["thread_level"],
        "Kernels": report["kernel"],
        "Ranks": report["ranks"],
        "Topology": topology["name"],
        "Nodes": f"{topology['nodes']:,}, ranks on each: {per_node}"
        + ("" if topology["connected"] else "; disconnected, so some messages take several hops"),
        "Rings": " x ".join(axes) or "none",
        "Variables": " ".join(f"{k}={v}" for k, v in report["variables"].items()) or "none set",
    }
    return "\n".join(f"{label:<11}{value}" for label, value in lines.items())


def run(args: argparse.Namespace) -> int:
    _mpi.start()
    from mpi4py import MPI

    levels = ("SINGLE", "FUNNELED", "SERIALIZED", "MULTIPLE")
    level_names = {getattr(MPI, f"THREAD_{name}"): f"MPI_THREAD_{name}" for name in levels}
    rank = MPI.COMM_WORLD.rank
    report = {
        "version": 1,
        "pycoll": _version("pycoll"),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "mpi": _mpi.library_name(),
        "mpi4py": _version("mpi4py"),
        "thread_level": level_names[MPI.Query_thread()],
        "kernel": ffi.string(lib.pycoll_kernel_name()).decode(),
        "ranks": MPI.COMM_WORLD.size,
        "variables": {k: v for k, v in sorted(os.environ.items()) if k.startswith("PYCOLL_")},
        "topology": _describe_topology(MPI.COMM_WORLD),
    }
    if rank == 0 and args.json:
        _common.print_json(report)
    elif rank == 0:
        print(_as_text(report))
    return 0
