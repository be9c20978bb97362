"""Print the A64FX cycles that the 16-bit sums take for 32 elements, by llvm-mca's model.

c/sim/cores.c charges these. Give it the SVE kernels as assembly, which for an Arm build is the
command for libkernels_sve.a in its compile_commands.json, with -S for -c. In a loop's name, v is a
value and p a partial result: first the operands, then the result.
"""

from __future__ import annotations

import argparse
import re
import subprocess
from pathlib import Path

from pycoll._output import format_table

LOOPS = ("to_value", "to_partial", "vvv", "vvp", "ppv", "ppp", "pvv", "pvp")
ITERATIONS = 1000


def cycles(assembly: str, function: str) -> float:
    body = re.search(rf"^{function}:.*?\.size", assembly, re.DOTALL | re.MULTILINE)
    loop = body and re.search(r"^(\.L\d+):\n(?:\t.*\n)*?\tb\.any\t\1\n", body[0], re.MULTILINE)
    if not loop:
        raise SystemExit(f"{function} has no SVE loop.")
    command = ["llvm-mca", "-mtriple=aarch64", "-mcpu=a64fx", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=loop[0], text=True, capture_output=True, check=True)
    total = int(re.findall(r"Total Cycles: +(\d+)", report.stdout)[0])
    stored_bytes = 64 * len(re.findall(r"\tst1", loop[0]))
    elements = stored_bytes / (2 if function.endswith(("v", "value")) else 4)
    return total / ITERATIONS * 32 / elements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assembly", type=Path)
    assembly = parser.parse_args().assembly.read_text()
    rows = [
        [dtype, *(f"{cycles(assembly, f'sum_{dtype}_{loop}'):.1f}" for loop in LOOPS)]
        for dtype in ("f16", "bf16")
    ]
    print(format_table(["", *LOOPS], rows, left=1))


if __name__ == "__main__":
    main()
