"""What release 0.1 offered is still offered, and the files that it wrote still open whole.

The files in release_0_1/ came from that release, and must never be brought up to date.
"""

import functools
import inspect
import json
import re
from dataclasses import asdict

import numpy as np
import pytest

import pycoll
from harness import ROOT
from pycoll._tools.cli import main
from pycoll._tools.cost import Profile
from pycoll._tools.estimate.probe_file import load_probe

RELEASE = ROOT / "tests/release_0_1"
PROFILE = str(RELEASE / "profile.txt")


def lines(name):
    return (RELEASE / name).read_text().splitlines()


def holds(now, then):
    """Whether `now` has all that `then` has, and perhaps more keys."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("line", lines("names.txt"), ids=lambda line: line.partition("(")[0])
def test_each_name_takes_the_arguments_that_it_took(line):
    name, _, parameters = line.removesuffix(")").partition("(")
    offered = functools.reduce(getattr, name.split("."), pycoll)
    assert name.split(".")[0] in pycoll.__all__
    if not parameters:
        return
    then = inspect.signature(eval(f"lambda {parameters}: None", {"np": np})).parameters
    now = inspect.signature(offered).parameters
    for position, old in enumerate(then.values()):
        new = now[old.name]
        if old.kind == old.POSITIONAL_OR_KEYWORD:
            assert list(now).index(old.name) == position
        assert old.default in (old.empty, ..., new.default)
    added = [new for name, new in now.items() if name not in then]
    assert [new for new in added if new.default is new.empty] == []


@pytest.mark.parametrize("line", lines("flags.txt"), ids=lambda line: line.partition(" -")[0])
def test_each_command_takes_the_flags_that_it_took(line, capsys):
    command = line.partition(" -")[0].split()
    with pytest.raises(SystemExit):
        main([*command, "--help"])

    offered = re.findall(r"(?:^  |, )(--?[\w-]+)", capsys.readouterr().out, re.MULTILINE)

    assert set(line.split()[len(command) :]) - set(offered) == set()


def test_every_figure_of_the_profile_is_read_and_serves_a_plan(capsys):
    written = dict(re.findall(r"^(\w+) = ([\d.e+-]+)", (RELEASE / "profile.txt").read_text(), re.M))
    del written["version"]
    figures = Profile.load(PROFILE).figures()
    assert len(written) == 14
    assert {name: figures[name] for name in written} == pytest.approx(
        {name: float(text) for name, text in written.items()}
    )

    assert main(["plan", "--topology=2x2", "--bytes=1MiB", "--json", "--profile", PROFILE]) == 0
    assert json.loads(capsys.readouterr().out)["link_bytes_per_s"] == pytest.approx(1.26231e10)


@pytest.mark.ranks(4)
def test_the_profile_serves_a_group(comm, monkeypatch):
    monkeypatch.setenv("PYCOLL_PROFILE", PROFILE)
    for arguments in ({}, {"profile": PROFILE}):
        group = pycoll.Group(comm, "2x2", **arguments)
        ramp = np.arange(1009)
        np.testing.assert_array_equal(pycoll.allreduce(group, ramp << comm.rank), ramp * 15)
        group.close()


def test_the_probe_opens_whole_and_serves_an_estimate(capsys):
    stored = json.loads((RELEASE / "probe.json").read_text())
    del stored["format"], stored["version"]
    assert holds(asdict(load_probe(RELEASE / "probe.json")), stored)

    files = [f"--model={RELEASE / 'config.json'}", f"--probe={RELEASE / 'probe.json'}"]
    run = ["--tokens=1M", "--global-batch-size=4", "--micro-batch-size=1", "--max-nodes=4"]
    assert main(["estimate", *files, "--profile", PROFILE, *run, "--json"]) == 0

    rows = json.loads(capsys.readouterr().out)["rows"]
    assert {row["basis"] for row in rows} == {"probed"}
    assert {row["nodes"] for row in rows} == {1, 2, 4}
