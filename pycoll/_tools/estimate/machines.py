"""Machine types: how fast a node is, what joins the nodes, and what they cost."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pycoll._errors import Error
from pycoll._tools.cost import Profile
from pycoll._tools.estimate.probe_file import Probe, load_probe
from pycoll._tools.estimate.sheet import Line, read_sheet
from pycoll._tools.job import fugaku

VERSION = 1
NODE_HOURS = "node-hours"
NETWORKS = ("switch", "torus", "mesh", "tofu")
MAX_NODES = 1 << 20
MAX_RANKS_PER_NODE = 1024
COLUMNS = (
    *("name", "probe", "tflops", "efficiency", "memory_gb_per_s", "ranks_per_node", "memory_gib"),
    *("network", "profile", "link_gbit_per_s", "latency_us", "max_nodes"),
    *("price_per_hour", "currency", "scheduler", "notes"),
)
# Lists may hold notes under names like these, so only the exact names count.
JOB_COLUMNS = ("cores_per_node", "time_limit", "setup_file")
_FUGAKU = Path(__file__).with_name("fugaku.csv")
_PRICE = re.compile(r"([^\d.,+-]*)(.*\d)(\D*)")


@dataclass(frozen=True)
class Peak:
    """A node's data-sheet speeds, for when it has no probe."""

    flops: float
    bytes_per_s: float
    efficiency: float | None  # the share of them that the user expects


@dataclass(frozen=True)
class Machine:
    name: str
    speed: Probe | Peak
    memory_bytes: float
    ranks_per_node: int
    max_nodes: int = 1
    network: str = "switch"
    profile: Profile | None = None  # None for the cost model's defaults
    profile_path: Path | None = None
    price_per_hour: float = 1.0
    currency: str = NODE_HOURS
    scheduler: str = "slurm"
    cores: int | None = None  # of a node
    time_limit_s: float | None = None  # of one job
    setup_path: Path | None = None

    @property
    def network_measured(self) -> bool:
        """A profile from one node says nothing about the network, and leaves Fugaku's figures."""
        if self.profile is None or self.profile_path is None:
            return False
        return "link_bytes_per_s" in self.profile.changes()

    @property
    def threads(self) -> int | None:
        """Of each rank, if known."""
        if isinstance(self.speed, Probe):
            return self.speed.node.threads
        cores = self.cores or (fugaku.CORES if self.scheduler == "fugaku" else None)
        return cores and max(1, cores // self.ranks_per_node)


def load_machines(sources: Sequence[str]) -> list[Machine]:
    """Read lists of machines. "fugaku" names the one that comes with pycoll."""
    machines: dict[str, Machine] = {}
    for source in sources:
        path = _FUGAKU if source == "fugaku" else Path(source)
        lines = read_sheet(path, COLUMNS, JOB_COLUMNS, VERSION)
        if not lines:
            raise ValueError(f"{path} lists no machine below its header")
        for line in lines:
            machine = _machine(line)
            if machine.name in machines:
                raise line.error("name", f"{machine.name!r} is listed twice; rename one")
            machines[machine.name] = machine
    return list(machines.values())


def probed_machine(probe_path: Path, profile_path: Path | None, max_nodes: int) -> Machine:
    """The machine of one probe, with its nodes on a switch."""
    if max_nodes > 1 and profile_path is None:
        raise ValueError("more than one node needs --profile, which `pycoll tune` writes")
    probe = load_probe(probe_path)
    return Machine(
        name=probe_path.name.split(".")[0] or "probed",
        speed=probe,
        memory_bytes=probe.memory_bytes,
        ranks_per_node=probe.node.ranks,
        max_nodes=max_nodes,
        profile=None if profile_path is None else Profile.load(profile_path),
        profile_path=profile_path,
    )


def _machine(line: Line) -> Machine:
    if "name" not in line.cells:
        raise line.error("name", "missing. Start a line with # to make it a comment.")
    if re.fullmatch(r"(grand |sub)?totals?:?|sum:?", line.cells["name"], re.IGNORECASE):
        raise line.error("name", "this looks like a row of totals. Delete it, or rename it.")
    speed = _speed(line)
    gib = line.positive("memory_gib")
    ranks = _count(line, "ranks_per_node", MAX_RANKS_PER_NODE)
    if isinstance(speed, Probe):
        if ranks not in (None, speed.node.ranks):
            raise line.error(
                "ranks_per_node",
                f"{ranks}, but the probe ran {speed.node.ranks}. Leave it blank, or probe again "
                f"under `mpiexec -n {ranks}`.",
            )
        ranks, memory_bytes = speed.node.ranks, gib * 2**30 if gib else speed.memory_bytes
    else:
        memory_bytes = _needed(line, "memory_gib", "a machine with no probe") * 2**30
    max_nodes = _count(line, "max_nodes", MAX_NODES)
    if max_nodes is None:
        raise line.error("max_nodes", "missing. Give the most nodes that you could get.")
    network = line.choice("network", NETWORKS) or "switch"
    price, currency = _price(line)
    return Machine(
        name=line.cells["name"],
        speed=speed,
        memory_bytes=memory_bytes,
        ranks_per_node=ranks or 1,
        max_nodes=max_nodes,
        network=network,
        profile=_profile(line, needed=max_nodes > 1 and network != "tofu"),
        profile_path=line.file("profile"),
        price_per_hour=price,
        currency=currency,
        scheduler=line.choice("scheduler", ("fugaku", "pbs", "slurm"))
        or ("fugaku" if network == "tofu" else "slurm"),
        cores=_count(line, "cores_per_node", MAX_NODES),
        time_limit_s=line.seconds("time_limit"),
        setup_path=line.file("setup_file"),
    )


def _needed(line: Line, column: str, by: str) -> float:
    value = line.positive(column)
    if value is None:
        raise line.error(column, f"missing, and {by} needs it")
    return value


def _count(line: Line, column: str, most: int) -> int | None:
    value = line.positive(column, whole=True)
    if value is not None and value > most:
        raise line.error(column, f"{value:.0f} is above the limit of {most}")
    return None if value is None else int(value)


def _refuse_beside(line: Line, column: str, others: Sequence[str]) -> None:
    for other in others:
        if other in line.cells:
            raise line.error(other, f"the {column} already gives this. Leave one of them blank.")


def _speed(line: Line) -> Probe | Peak:
    if path := line.file("probe"):
        _refuse_beside(line, "probe", ("tflops", "efficiency", "memory_gb_per_s"))
        try:
            return load_probe(path)
        except OSError as error:
            remedy = "Write it with `pycoll estimate probe` on that machine."
            raise line.error("probe", f"{path}: {error.strerror}. {remedy}") from None
        except ValueError as error:
            raise line.error("probe", str(error)) from None
    text = line.cells.get("efficiency", "")
    efficiency = line.positive("efficiency", text=text.removesuffix("%"))
    if efficiency is not None:
        efficiency /= 100 if text.endswith("%") else 1
        if efficiency > 1:
            raise line.error("efficiency", f"{text!r} is more than the peak. Write 0.25 or 25%.")
    return Peak(
        flops=_needed(line, "tflops", "a machine with no probe") * 1e12,
        bytes_per_s=_needed(line, "memory_gb_per_s", "a machine with no probe") * 1e9,
        efficiency=efficiency,
    )


def _profile(line: Line, needed: bool) -> Profile | None:
    link_columns = ("link_gbit_per_s", "latency_us")
    if path := line.file("profile"):
        _refuse_beside(line, "profile", link_columns)
        try:
            return Profile.load(path)
        except (Error, OSError, ValueError) as error:
            raise line.error("profile", str(error)) from None
    if not needed and not any(column in line.cells for column in link_columns):
        return None
    gbit, latency_us = (_needed(line, name, "a network with no profile") for name in link_columns)
    latency_s = latency_us * 1e-6
    return Profile(
        link_bytes_per_s=gbit * 1e9 / 8,
        latency_s=latency_s,
        message_s=min(Profile().figures()["message_s"], latency_s),
        rendezvous_s=2 * latency_s,  # a request and its reply
    )


def _price(line: Line) -> tuple[float, str]:
    """A price may carry its currency, as a spreadsheet writes it: $1.20, or 1,20 EUR."""
    currency = unicodedata.normalize("NFKC", line.cells.get("currency", "")).rstrip(".")
    if re.fullmatch("node.?hours?", currency, re.IGNORECASE):
        currency = NODE_HOURS
    if "price_per_hour" not in line.cells:
        if currency not in ("", NODE_HOURS):
            raise line.error("price_per_hour", f"missing, though the currency is {currency}")
        return 1.0, NODE_HOURS
    match = _PRICE.fullmatch(line.cells["price_per_hour"])
    before, digits, after = match.groups() if match else ("", None, "")
    sign = before.strip() + after.strip()
    if sign and not re.fullmatch(r"[A-Z]{3}|[A-Z]{0,2}[^\w\s()%.,/]|\u5186", sign):
        digits = None  # 2k, 3/day and the like are reported as they stand
    price = line.positive("price_per_hour", text=digits)
    if price is None or not (currency or sign):
        raise line.error(
            "currency", f"missing. Name the price's unit, such as EUR or {NODE_HOURS}."
        )
    if currency and sign.isascii() and sign.isalpha() and sign != currency.upper():
        raise line.error("price_per_hour", f"in {sign}, but the currency is {currency}")
    return price, (currency.upper() if len(currency) == 3 else currency) or sign
