"""Runs programs through the C API, with ranks as threads on a network that delays messages."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import subprocess
from pathlib import Path

import cffi
import numpy as np

from harness import float_mode
from pycoll import _arrays, _core, _operation
from pycoll._native import error_for, lib
from pycoll._native import ffi as engine_ffi
from random_programs import judge, program, script
from random_programs.program import REDUCING, ROOTED, Group, Make

HERE = Path(__file__).parent
PACKAGE = Path(_core.__file__).parent  # has the engine as an archive, and its sources
SOURCES = PACKAGE / "_c"

ffi = cffi.FFI()
ffi.cdef((HERE / "driver.h").read_text())


def build(folder: Path) -> Path:
    """Link the driver with the installed engine."""
    library = folder / "driver.so"
    flags = ["-std=c11", "-D_GNU_SOURCE", "-O1", "-g", "-shared", "-fPIC", "-pthread"]
    sources = [HERE / "driver.c", HERE / "planted.c", SOURCES / "transport/loopback/loopback.c"]
    wrapped = re.findall(r"^WRAP\(\w+, (\w+)", (HERE / "planted.c").read_text(), re.MULTILINE)
    linking = [
        PACKAGE / "libpycoll_core.a",
        *[f"-Wl,--wrap={name}" for name in wrapped],
        "-lm",
        "-ldl",
    ]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    includes = [f"-I{SOURCES}", f"-I{SOURCES / 'include'}"]
    subprocess.run(
        [*compiler, *flags, *includes, *sources, *linking, "-o", library],
        check=True,
        timeout=300,
    )
    return library


def _address(cdata):
    return ffi.cast("void *", int(engine_ffi.cast("uintptr_t", cdata)))


class _Translation:
    """One rank's script as the driver takes it, and the memory that it points to."""

    def __init__(self, own, contexts, library):
        self.own, self.contexts, self.library = own, contexts, library
        self.kept, self.plans, self.parts = [], {}, {}
        actions = [self._action(verb, subject) for verb, subject in own.actions]
        self.fenv = float_mode.environment(own.mode)
        mode = ffi.from_buffer(self.fenv)
        self.script = (self._keep(ffi.new("action[]", actions)), len(actions), self._keep(mode))

    def _keep(self, cdata):
        self.kept.append(cdata)
        return cdata

    def _text(self, value):
        return self._keep(engine_ffi.new("char[]", str(value).encode()))

    def _action(self, verb, subject):
        action = {"verb": getattr(self.library, verb.upper())}
        if verb == "make":
            self.plans[subject] = self._plan(subject)
        if verb == "start":
            self.parts[subject] = self._part(subject)
        if verb == "dawdle":
            action["seconds"] = subject
        elif isinstance(subject, Group):
            action["plan"] = self.plans[subject]
        else:
            action["part"] = self.parts[subject]
        return action

    def _plan(self, group):
        blueprint = self._keep(engine_ffi.new("pycoll_blueprint *"))
        options = blueprint.options
        plan = ffi.new("group_plan *", (self.contexts[group], len(group.members)))
        plan.rank, plan.blueprint = group.members.index(self.own.rank), _address(blueprint)
        plan.world_ranks = self._keep(ffi.new("int[]", group.members))
        if group.parent:
            ranks = [group.parent.members.index(member) for member in group.members]
            plan.parent = self.plans[group.parent]
            blueprint.members = self._keep(engine_ffi.new("int[]", ranks))
        else:
            options.timeout_s, options.chunk_bytes = group.timeout_s, group.chunk_bytes or 0
            named = {"sums": group.sums, "threads": self.own.threads}
            settings = [(self._text(name), self._text(value)) for name, value in named.items()]
            blueprint.settings = self._keep(engine_ffi.new("pycoll_setting[]", settings))
            blueprint.setting_count = len(settings)
        if group.topology:
            options.topology = self._text(group.topology)
        return plan

    def _offsets(self, rows, call):
        row_bytes = call.columns * call.dtype.itemsize
        ends = itertools.accumulate(row_bytes * each for each in rows)
        return self._keep(engine_ffi.new("size_t[]", [0, *ends]))

    def _arguments(self, part):
        call, name = part.call, part.name
        arguments = self._keep(engine_ffi.new("pycoll_arguments *"))
        described, element = arguments.call, _arrays.ELEMENTS[call.dtype]
        described.collective = getattr(lib, f"PYCOLL_{name.upper()}")
        if name == "barrier":
            return arguments
        described.dtype, described.count = max(element.code, 0), call.rows * call.columns
        if element.code == _arrays.OPAQUE:
            described.dtype, described.count = lib.PYCOLL_UINT8, described.count * element.itemsize
            arguments.type_name = self._keep(engine_ffi.new("char[]", element.name))
        if part.wrong:
            described.dtype = 99
        if name in REDUCING:
            described.op = _operation.OPS[call.op]
        if name == "allreduce":
            described.algorithm = _operation.ALGORITHMS[call.algorithm]
        if name in ROOTED or name == "recv":
            described.root = -1 if part.any_source else call.root
        if name == "send":
            described.root = call.dest
        if name == "recv":
            arguments.source = self._keep(engine_ffi.new("int *"))
        if call.name == "message":
            arguments.tag = call.tag
        if call.splits:
            described.count = 0
            offsets = self._offsets(call.splits[part.rank], call)
            setattr(arguments, "out_offsets" if name == "allgather" else "in_offsets", offsets)
        if call.splits and name == "alltoall":
            described.root = -1
            arguments.out_offsets = self._offsets([each[part.rank] for each in call.splits], call)
        block = self._keep(engine_ffi.from_buffer(part.block))
        if part.arr and name not in ("broadcast", "recv"):
            setattr(arguments, "in", block + part.arr.offset)
        if part.out:
            arguments.out = block + part.out.offset
        return arguments

    def _part(self, part):
        arguments, part.seen = self._arguments(part), np.empty_like(part.block)
        made = ffi.new("call_part *", (self.plans[part.call.group], _address(arguments)))
        made.manner, made.twice = getattr(self.library, part.manner.upper()), part.call.twice
        made.block = self._keep(ffi.from_buffer("unsigned char[]", part.block))
        made.seen = self._keep(ffi.from_buffer("unsigned char[]", part.seen))
        made.block_bytes, part.source = part.block.size, arguments.source
        return made

    def read_back(self):
        self.own.mode_after = float_mode.bits_of(self.fenv)
        for part, made in self.parts.items():
            part.source = part.source[0] if part.source else None
            if made.status != lib.PYCOLL_OK:
                kind = type(error_for(made.status, "", ())).__name__
                text = ffi.string(made.error).decode(errors="replace")
                part.error = (kind, tuple(made.culprits[0 : made.culprit_count]), text)


def run(seed: int, size: int, library) -> list[str]:
    """Run a program with `library`, the driver as `ffi` has opened it. Returns what went wrong."""
    written = program.write(seed, size)
    scripts = [script.write(written, rank, in_c=True) for rank in range(size)]
    made = [step.group for step in written.steps if isinstance(step, Make)]
    contexts = {group: number for number, group in enumerate(made)}
    translations = [_Translation(own, contexts, library) for own in scripts]

    choose = program.Chooser(f"network {seed}")
    world = ffi.new("world_plan *", {"ranks": size, "seed": seed, "poison": script.POISON})
    world.ranks_per_host = choose.choice([1, size, size])
    world.most_delay_s = choose.choice([0, 2e-6, 2e-5, 2e-4])
    world.eager_bytes = choose.choice([0, 256, 1 << 20])
    world.thread_safe = choose.random() < 0.5
    library.run_program(world, ffi.new("rank_script[]", [each.script for each in translations]))

    for translation in translations:
        translation.read_back()
    return [each for own in scripts for each in judge.complaints(written, own)]
