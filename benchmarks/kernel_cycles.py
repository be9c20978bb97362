"""Print the A64FX cycles that the sums take for 32 elements, by llvm-mca's model.

c/sim/kernels.c charges these. It needs llvm-mca and a C compiler for 64-bit Arm. In a loop's name,
v is a value and p a partial result: first the operands, then the result.
"""

from __future__ import annotations

import argparse
import re
import subprocess
from pathlib import Path

from pycoll._output import format_table

SOURCES = Path(__file__).parents[1] / "c"
FLAGS = (  # those that c/kernels/meson.build gives the SVE kernels
    "-O2 -std=c11 -ffp-contract=off -fno-trapping-math -ftree-vectorize -fvect-cost-model=dynamic "
    "--param=vect-epilogues-nomask=0 -funswitch-loops -march=armv8.2-a+sve "
    "--param=aarch64-autovec-preference=2 -DPYCOLL_VECTORS -DPYCOLL_TABLE=pycoll_kernels_sve"
)
ITERATIONS = 1000
VECTOR_BYTES = 64
WIDTHS = {"b": 1, "h": 2, "s": 4, "w": 4, "d": 8}
VALUE_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "f64": 8}
ACCURATE_LOOPS = ("to_value", "to_partial", "vvv", "vvp", "ppv", "ppp", "pvv", "pvp")
REPRODUCIBLE_LOOPS = ("raise_scales", "first_term", "next_term", "total")
SHORT_LOOPS = ("first_short", "next_short")


def cycles(assembly: str, function: str, result_bytes: int) -> str:
    """Of the function's quickest vector loop: it may have another for a mean."""
    body = re.search(rf"^{function}:.*?\.size", assembly, re.DOTALL | re.MULTILINE)
    loops = re.finditer(r"^(\.L\d+):\n(?:\t.*\n)*?\tb\.any\t\1\n", body[0] if body else "", re.M)
    found = [loop_cycles(loop[0]) * 32 * result_bytes / stored_bytes(loop[0]) for loop in loops]
    if not found:
        raise SystemExit(f"{function} has no SVE loop.")
    return f"{min(found):.1f}"


def loop_cycles(loop: str) -> float:
    command = ["llvm-mca", "-mtriple=aarch64", "-mcpu=a64fx", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=loop, text=True, capture_output=True, check=True)
    return int(re.findall(r"Total Cycles: +(\d+)", report.stdout)[0]) / ITERATIONS


def stored_bytes(loop: str) -> int:
    stores = re.findall(r"\tst(\d)([bhwd])\t\{?z\d+\.([bhsd])", loop)
    return sum(int(n) * VECTOR_BYTES // WIDTHS[lane] * WIDTHS[kept] for n, kept, lane in stores)


def accurate_row(assembly: str, dtype: str) -> list[str]:
    return [
        cycles(assembly, f"sum_{dtype}_{loop}", 2 if loop.endswith(("v", "value")) else 4)
        for loop in ACCURATE_LOOPS
    ]


def reproducible_row(assembly: str, dtype: str) -> list[str]:
    scale, partial = (2, 16) if dtype == "f64" else (1, 8)
    results = (scale, partial, partial, VALUE_BYTES[dtype])
    return [
        cycles(assembly, f"{loop}_{dtype}", each) for loop, each in zip(REPRODUCIBLE_LOOPS, results)
    ]


def short_row(assembly: str, dtype: str) -> list[str]:
    terms = [cycles(assembly, f"{loop}_{dtype}", 4) for loop in SHORT_LOOPS]
    return [dtype, *terms, cycles(assembly, "lengthen", 8)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default="aarch64-linux-gnu-gcc")
    command = [parser.parse_args().compiler, *FLAGS.split(), f"-I{SOURCES}", f"-I{SOURCES}/include"]
    assembly = subprocess.check_output(
        [*command, "-S", "-o", "-", f"{SOURCES}/kernels/loops.c"], text=True
    )
    rows = [[dtype, *accurate_row(assembly, dtype)] for dtype in ("f16", "bf16")]
    print(format_table(["accurate", *ACCURATE_LOOPS], rows, left=1), end="\n\n")
    rows = [[dtype, *reproducible_row(assembly, dtype)] for dtype in VALUE_BYTES]
    print(format_table(["reproducible", *REPRODUCIBLE_LOOPS], rows, left=1), end="\n\n")
    rows = [short_row(assembly, dtype) for dtype in ("f16", "bf16", "f32")]
    print(format_table(["short", *SHORT_LOOPS, "lengthen"], rows, left=1))


if __name__ == "__main__":
    main()
