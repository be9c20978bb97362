"""The lint's check of the C layers fails on what it is there to find."""

import subprocess
from pathlib import Path

import pytest

from harness import require

LAYERS = Path(__file__).parents[1] / ".ci/layers"
ARROW = {"group/a.c": '#include "exec/b.h"\nint b(void); int a(void) { return b(); }'}
CLEAN = {**ARROW, "exec/b.h": "", "exec/b.c": "int b(void) { return 0; }"}


def check(root, files):
    for name, text in {**files, "layers.txt": "exec:\ngroup: exec"}.items():
        (root / "c" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "c" / name).write_text(text + "\n")
    subprocess.run([require("cc"), "-Ic", "-c", *root.glob("c/*/*.c")], cwd=root, check=True)
    return subprocess.run([LAYERS, *root.glob("*.o")], cwd=root, capture_output=True, text=True)


def test_arrows_that_follow_the_layers_pass(tmp_path):
    assert check(tmp_path, CLEAN).returncode == 0


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"exec/c.h": '#include "group/a.h"'}, "c/exec/c includes group/a.h"),
        ({"exec/c.h": '#include "exec/d.h"', "exec/d.h": '#include "exec/c.h"'}, "loop"),
        ({"exec/b.c": "int a(void); int b(void) { return a(); }"}, "loop"),
    ],
    ids=["an include upwards", "a cycle of includes", "a cycle of calls"],
)
def test_a_fault_is_named(tmp_path, fault, complaint):
    result = check(tmp_path, {**CLEAN, **fault})

    assert result.returncode != 0
    assert complaint in result.stderr
