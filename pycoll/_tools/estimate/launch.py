"""All that turns a row into a job: the commands, and the files that they name."""

from __future__ import annotations

import functools
import importlib.metadata
import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlparse

from pycoll._tools.estimate import megatron
from pycoll._tools.estimate.model import Transformer
from pycoll._tools.estimate.ranking import Request, Row
from pycoll._tools.estimate.shapes import ITEM_BYTES
from pycoll._tools.job import fugaku
from pycoll._tools.tune.profile import format_profile

PLACEMENT, COORDINATES, PROFILE, SCRIPT = (
    "placement.txt",
    "coordinates.csv",
    "profile.txt",
    "job.sh",
)
DEEPSPEED_CONFIG, DDP_SETTINGS = "deepspeed.json", "ddp.json"
DEFAULT_PROGRAM = "train.py"

_START_AND_SAVE_S = 600  # of each job, in which it does not train
_LEARNING_RATE = 1e-4
_LARGEST_MAP_BYTES = 2**40
_UNLISTED_GROUP_S = 24 * 3600  # as the largest group that Fugaku's guide lists


@dataclass(frozen=True)
class Launch:
    request: Request
    row: Row
    program: Sequence[str] = ()  # the user's script and its arguments
    folder: Path | None = None  # where the files go; None for commands that the user will type

    def path(self, name: str) -> str:
        return name if self.folder is None else str(self.folder / name)

    @property
    def time_limit_s(self) -> float | None:
        machine = self.row.machine
        if machine.time_limit_s or machine.scheduler != "fugaku":
            return machine.time_limit_s
        group = fugaku.default_group(self.row.allocation.nodes)
        return group[1] if group else _UNLISTED_GROUP_S

    def jobs(self, seconds: float) -> int:
        """How many it takes to train for that long."""
        limit_s = self.time_limit_s
        return math.ceil(seconds / _training_s(limit_s)) if limit_s else 1

    @property
    def needs_queue(self) -> bool:
        on_fugaku = self.row.machine.scheduler == "fugaku"
        return on_fugaku and fugaku.default_group(self.row.allocation.nodes) is None

    @property
    def _order_matters(self) -> bool:
        return bool(self.row.allocation.sides) and self.row.layout.ranks > self.row.layout.dp

    @property
    def is_placed(self) -> bool:
        return self._order_matters and self.row.machine.scheduler != "pbs"

    def map_arguments(self) -> list[str] | None:
        """None where the order of ranks makes no difference."""
        model, layout = self.request.model, self.row.layout
        if not self._order_matters or not isinstance(model, Transformer):
            return None
        share = model.shape.on_rank(layout.style, layout.tp, layout.micro_batch)
        gradient_bytes = model.parameters // (layout.tp * layout.pp) * ITEM_BYTES[model.dtype]
        options = {
            "--topology": self.row.allocation.topology,
            "--tp": layout.tp,
            "--pp": layout.pp,
            "--dp": layout.dp,
            "--layers": model.layers // layout.pp,
            "--microbatches": layout.micro_batches,
            "--activation-bytes": min(share.boundary_bytes, _LARGEST_MAP_BYTES),
            "--gradient-bytes": min(gradient_bytes, _LARGEST_MAP_BYTES),
            "--profile": self._profile,
        }
        if self.is_placed:
            options["-o"] = self.path(PLACEMENT)
            if self.row.machine.scheduler != "fugaku":  # which tells each rank where it is
                options["--coordinates"] = self.path(COORDINATES)
        return _words(options)

    def job_arguments(self) -> list[str]:
        machine, allocation = self.row.machine, self.row.allocation
        is_shaped = machine.scheduler == "fugaku" and allocation.sides
        wanted_s = self.row.total_range_s[1] + _START_AND_SAVE_S
        minutes = max(1, int(min(wanted_s + 60, self.time_limit_s or math.inf) / 60))
        words = _words(
            {
                "--scheduler": machine.scheduler,
                "--shape": f"{allocation.topology}:strict" if is_shaped else allocation.nodes,
                "--ranks-per-node": machine.ranks_per_node,
                "--threads": machine.threads or "all",
                "--time": f"{minutes // 60}:{minutes % 60:02}:00",
                "--setup": self.setup,
                "--vcoordfile": self.path(PLACEMENT) if self.is_placed else None,
                "--env": self._profile and f"PYCOLL_PROFILE={self._profile}",
            }
        )
        if self.request.sums != "accurate":
            words += ["--env", f"PYCOLL_SUMS={self.request.sums}"]
        if allocation.sides and not is_shaped:
            topology = allocation.topology
            if self.is_placed:
                topology = self.path(COORDINATES) + ":mesh" * (machine.network == "mesh")
            words += ["--env", f"PYCOLL_TOPOLOGY={topology}"]
        return words

    @property
    def _profile(self) -> str | None:
        machine = self.row.machine
        if machine.profile is None:
            return None
        return self.path(PROFILE) if self._writes_profile else str(machine.profile_path)

    @property
    def _writes_profile(self) -> bool:
        """Typed commands use the user's own file, which may well have the name of ours."""
        return self.folder is not None or not self.row.machine.profile_path

    @property
    def setup(self) -> str | None:
        """The file that gives a job its Python: by default, the one that is running now."""
        if self.row.machine.setup_path:
            return str(self.row.machine.setup_path)
        if self.row.machine.scheduler == "fugaku":  # whose compute nodes cannot run this one
            return str(_clone() / "jobs/fugaku/env.sh")
        activate = Path(sys.prefix, "bin/activate")
        return str(activate) if sys.prefix != sys.base_prefix and activate.is_file() else None

    def command(self) -> list[str]:
        """What each rank runs. The user's own arguments come last, so that they override ours."""
        script, own = self._split_program()
        return ["pycoll", "run", *script, *self._program_arguments(script[-1]), *own]

    def _split_program(self) -> tuple[list[str], list[str]]:
        words = list(self.program)
        if words[:2] == ["pycoll", "run"]:
            del words[:2]
        elif words and os.path.basename(words[0]).startswith("python") and words[1:]:
            del words[0]
        words = words or [DEFAULT_PROGRAM]
        length = 2 if words[0] == "-m" else 1
        if len(words) < length or words[length - 1].startswith("-"):
            raise ValueError("after `--`, name the training script and then its arguments")
        return words[:length], words[length:]

    def _program_arguments(self, script: str) -> list[str]:
        model, layout = self.request.model, self.row.layout
        if layout.strategy == "ddp":
            return []
        if layout.strategy != "megatron" or not isinstance(model, Transformer):
            return ["--deepspeed_config", self.path(DEEPSPEED_CONFIG)]
        flags = megatron.model_flags(model) | megatron.layout_flags(layout, model.dtype)
        flags |= {"--train-iters": self.request.steps, "--lr": _LEARNING_RATE}
        flags |= megatron.NO_EVALUATION
        if self.time_limit_s and self.jobs(self.row.total_range_s[1]) > 1:
            # Megatron looks at the clock only between steps.
            last_start_s = _training_s(self.time_limit_s) - self.row.step_range_s[1]
            flags["--exit-duration-in-mins"] = max(1, int(last_start_s / 60))
        return megatron.words(flags, megatron.variety(script))

    def settings(self) -> dict[str, object]:
        """The layout in the framework's own words. A dot stands for a level of DeepSpeed's JSON."""
        layout, dtype = self.row.layout, self.request.model.dtype
        if layout.strategy == "megatron":
            return megatron.layout_flags(layout, dtype)
        chosen: dict[str, object]
        if layout.strategy == "ddp":
            chosen = {"micro_batch": layout.micro_batch, "accumulation_steps": layout.micro_batches}
        else:
            chosen = {
                "zero_optimization.stage": int(layout.strategy[-1]),
                "train_micro_batch_size_per_gpu": layout.micro_batch,
                "gradient_accumulation_steps": layout.micro_batches,
                "bf16.enabled": dtype == "bfloat16",
            }
        chosen["gradient_checkpointing"] = layout.recompute
        return {name: value for name, value in chosen.items() if value is not False}

    def deepspeed_config(self) -> dict[str, object] | None:
        layout = self.row.layout
        if not layout.strategy.startswith("zero"):
            return None
        return {
            "pycoll": {},
            "train_batch_size": layout.global_batch,
            "train_micro_batch_size_per_gpu": layout.micro_batch,
            "gradient_accumulation_steps": layout.micro_batches,
            "zero_optimization": {"stage": int(layout.strategy[-1])},
            "bf16": {"enabled": self.request.model.dtype == "bfloat16"},
            "gradient_clipping": 1.0,
            "optimizer": {"type": "AdamW", "params": {"lr": _LEARNING_RATE, "torch_adam": True}},
        }

    def files(self) -> dict[str, str]:
        """Those that no command writes."""
        files, machine = {}, self.row.machine
        if config := self.deepspeed_config():
            files[DEEPSPEED_CONFIG] = _json_lines(config)
        if self.row.layout.strategy == "ddp" and self.folder is not None:
            files[DDP_SETTINGS] = _json_lines(self.settings())
        if machine.profile is not None and self._writes_profile:
            files[PROFILE] = format_profile(machine.profile.changes())
        return files

    def notes(self) -> Iterator[str]:
        """What the user must still see to."""
        model, layout = self.request.model, self.row.layout
        if not self.program:
            yield f"{DEFAULT_PROGRAM} stands for your program. Name it and its arguments after --."
        if layout.strategy == "megatron" and isinstance(model, Transformer):
            yield (
                f"The flags are for {megatron.variety(self._split_program()[0][-1])}. Add those "
                f"for your data, your tokenizer and your learning rate (now {_LEARNING_RATE:g}). "
                "Evaluation is off until you add --eval-iters."
            )
            if self.jobs(self.row.total_range_s[1]) > 1:
                yield "Add --save, --load and --save-interval too, so that each job resumes."
            for difference in megatron.differences(model):
                yield f"No flag gives Megatron's model {difference}."
            if (built := replace(model, exact_parameters=None).parameters) != model.parameters:
                yield (
                    f"The flags give {built:,} parameters, and your config {model.parameters:,}. "
                    "Add any for its biases and norms, such as --add-qkv-bias or --qk-layernorm."
                )
        elif layout.strategy == "ddp":
            yield (
                f"Your program must wrap its model in pycoll's DistributedDataParallel, and take "
                f"{layout.micro_batches} micro-batch(es) of {layout.micro_batch} in each step."
            )
        else:
            yield f"Set your learning rate in {DEEPSPEED_CONFIG} (now {_LEARNING_RATE:g})."
        if layout.recompute and layout.strategy != "megatron":
            yield "Your program must turn on gradient checkpointing, or it will not fit in memory."
        if self._order_matters and not self.is_placed:
            yield "Under PBS the ranks stay in their default order, which may be slower."
        if self.row.machine.scheduler == "fugaku" and layout.ranks >= fugaku.STAGED_FROM_RANKS:
            yield (
                "A job this large must stage what every rank reads. Add the modules that your "
                "script imports from its own folder to jobs/work/staged.txt."
            )
        if self.setup is None:
            yield "The job expects pycoll on its PATH. A list's setup_file column can see to that."
        elif not os.path.isfile(self.setup):
            yield (
                f"The job sources {self.setup}, which is not here. Run this command from the top "
                "of your clone, or name another file in a list's setup_file column."
            )


def _training_s(limit_s: float) -> float:
    return max(limit_s - _START_AND_SAVE_S, limit_s / 2)


def _words(options: dict[str, object]) -> list[str]:
    return [str(word) for pair in options.items() if pair[1] is not None for word in pair]


def _json_lines(entries: dict[str, object]) -> str:
    """One line for each entry, which is easier to read than one for each value."""
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


@functools.cache
def _clone() -> Path:
    """The folder that pip installed pycoll from, or else the current one."""
    try:
        origin = importlib.metadata.distribution("pycoll").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        origin = None
    folder = Path(unquote(urlparse(json.loads(origin or "{}").get("url", "")).path))
    return folder if (folder / "jobs").is_dir() else Path()
