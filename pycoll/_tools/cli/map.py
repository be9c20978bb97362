"""`pycoll map`: place a tensor, data and pipeline parallel job on the nodes."""

from __future__ import annotations

import argparse
import itertools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pycoll._errors import TopologyError
from pycoll._group import Group
from pycoll._native import lib
from pycoll._output import format_bytes, format_seconds, format_table, save_figure, write_atomically
from pycoll._tools.cli import _common
from pycoll._tools.cli._common import positive_int, size
from pycoll._tools.cost import Profile
from pycoll._topology import Topology

if TYPE_CHECKING:
    from pycoll._tools.map import Allocation, Job, Score
    from pycoll._tools.map.formats import Format

_SIZES = ("activation_bytes", "gradient_bytes", "layers", "microbatches")
_GUESSED = "The sizes are the defaults. `pycoll estimate` gives this command with your model's."
_LOGICAL = "On Fugaku, `mpiexec pycoll map` in the job sees more links, and may place better."
_COLUMNS = {
    "groups": "groups",
    "one-hop": "one_hop_groups",
    "rings": "ring_groups",
    "links": "min_links_per_node",
    "most hops": "most_hops",
    "shared links": "shared_links",
    "calls": "calls",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--topology", help="a shape or coordinate file (default, under mpiexec: the job's own)")
    add("--tp", type=positive_int, default=1, metavar="N", help="ranks in a tensor group")
    add("--pp", type=positive_int, default=1, metavar="N", help="pipeline stages")
    add("--dp", type=positive_int, metavar="N", help="ranks in a data group (default: the rest)")
    add("-o", "--output", type=Path, metavar="FILE", help="where to write the placement")
    add("--format", choices=("vcoordfile", "rankfile", "slurm"), default="vcoordfile")
    add("--coordinates", type=Path, metavar="FILE", help="also write a file for PYCOLL_TOPOLOGY")
    add("--shape", help="vcoordfile: the job's logical shape, if the topology does not tell it")
    add("--hosts", type=Path, metavar="FILE", help="rankfile, slurm: the nodes' names, in order")
    add("--cores-per-node", type=positive_int, metavar="N", help="rankfile: cores to share out")
    add("--activation-bytes", type=size, metavar="SIZE", help="of a microbatch (default: 40MiB)")
    add("--gradient-bytes", type=size, metavar="SIZE", help="of a rank (default: 1GiB)")
    add("--layers", type=positive_int, metavar="N", help="of a stage (default: 5)")
    add("--microbatches", type=positive_int, metavar="N", help="in a step (default: 8)")
    add("--profile", metavar="FILE", help="a machine profile (default: Fugaku's figures)")
    _common.add_json_argument(parser)
    _common.add_plot_argument(parser, "the groups before and after placing", "placement.png")


def run(args: argparse.Namespace) -> int:
    topology = _own_topology() if args.topology is None else Topology.parse(args.topology)
    if topology is None:
        return 0
    # Only now, so that --help and the other ranks need no numba.
    from pycoll._tools.map import Allocation, Scorer, formats, picture, place

    job = _job(args, topology)
    allocation = Allocation(topology, job.ranks)
    files = {args.output: _format(args, allocation)} if args.output else {}
    if args.coordinates:
        if args.coordinates == args.output:
            raise ValueError(f"-o and --coordinates are both {args.output}. Name two files.")
        files[args.coordinates] = formats.coordinate_file(allocation)
    _check_writable(files, [args.topology, args.hosts, args.profile])

    scorer = Scorer(allocation, job, Profile.load(args.profile) if args.profile else None)
    default = job.default_order()
    results = {"default": (default, scorer.score(default)), "placed": place(scorer)}
    for path, form in files.items():
        write_atomically(path, form.write(results["placed"][0]))
        if form.note:
            print(f"pycoll map: {path}: {form.note}", file=sys.stderr)
    if args.plot:
        save_figure(picture.draw(allocation, results), args.plot)

    report = {"version": 1, "topology": allocation.whole.name, "nodes": allocation.whole.nodes}
    report |= {"ranks": job.ranks, "tp": job.tp, "dp": job.dp, "pp": job.pp}
    report["sizes_known"] = job.sizes_known
    report |= {name: _describe(job, score) for name, (_, score) in results.items()}
    if args.json:
        _common.print_json(report)
    else:
        print(_table(report))
        if args.profile is None and allocation.network.axes <= 3:  # Tofu has six
            print(_LOGICAL)
    return 0


def _own_topology() -> Topology | None:
    """On rank 0, that of the running job."""
    from mpi4py import MPI

    group = Group(MPI.COMM_WORLD)
    topology = group.topology if group.rank == 0 else None
    group.close()
    return topology


def _job(args: argparse.Namespace, topology: Topology) -> Job:
    from pycoll._tools.map import Job

    listed = lib.pycoll_topology_ranks(topology._handle)
    dp = args.dp or max(1, listed // (args.tp * args.pp))
    given = {name: getattr(args, name) for name in _SIZES if getattr(args, name) is not None}
    for name, value in given.items():
        if not 0 < value <= 2**40:
            raise ValueError(f"--{name.replace('_', '-')} is {value}. Give 1 byte to 1TiB.")
    job = Job(args.tp, dp, args.pp, **given, sizes_known=bool(given))
    product = f"--tp {job.tp} x --dp {job.dp} x --pp {job.pp} is {job.ranks} ranks"
    if job.ranks > lib.PYCOLL_MAX_RANKS:
        raise TopologyError(f"{product}, beyond the limit of {lib.PYCOLL_MAX_RANKS}. Use fewer.")
    if listed and job.ranks % listed:
        raise TopologyError(
            f'{product}, but "{topology}" has {listed}. Choose sizes whose product fills it.'
        )
    return job


def _format(args: argparse.Namespace, allocation: Allocation) -> Format:
    from pycoll._tools.map import formats

    if args.format == "rankfile":
        return formats.rankfile(allocation, args.hosts, args.cores_per_node)
    if args.format == "slurm":
        return formats.host_list(allocation, args.hosts)
    return formats.vcoordfile(allocation, args.shape)


def _check_writable(outputs: dict[Path, Format], inputs: list[Any]) -> None:
    for path in outputs:
        if not path.parent.is_dir():
            raise ValueError(f"{path.parent} is not a folder. Create it first.")
        if any(other and Path(other).resolve() == path.resolve() for other in inputs):
            raise ValueError(f"{path} is also an input. Write to another file.")


def _describe(job: Job, score: Score) -> dict[str, Any]:
    kinds = {
        name: {
            "groups": kind.groups,
            "size": kind.size,
            "one_hop_groups": kind.one_hop,
            "ring_groups": kind.closed,
            "min_links_per_node": kind.links,
            "most_hops": kind.load.most_hops,
            "mean_hops": kind.load.mean_hops,
            "shared_links": kind.load.shared_links,
            "bytes": job.nbytes(name),
            "calls": job.calls(name),
            "seconds": kind.seconds,
        }
        for name, kind in score.kinds.items()
    }
    return {**kinds, "step_seconds": score.step_s}


def _table(report: dict[str, Any]) -> str:
    rows = []
    for name, order in itertools.product(("tensor", "data", "pipeline"), ("default", "placed")):
        kind = report[order][name]
        counts = ["-" if kind[key] is None else kind[key] for key in _COLUMNS.values()]
        if kind["size"] > 1:
            cost = format_bytes(kind["bytes"]), format_seconds(kind["seconds"])
            rows.append([name, order, *counts, *cost])
    before, after = (report[order]["step_seconds"] for order in ("default", "placed"))
    return "\n".join(
        [
            "{ranks} ranks on {nodes} nodes of {topology}: "
            "tensor {tp} x data {dp} x pipeline {pp}\n".format(**report),
            format_table(["kind", "order", *_COLUMNS, "size", "per call"], rows, left=2),
            f"\nCommunication in one step, modelled: {format_seconds(before)} in the default "
            f"order, {format_seconds(after)} placed.",
            *([] if report["sizes_known"] else [_GUESSED]),
        ]
    )
