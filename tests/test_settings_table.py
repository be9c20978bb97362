"""The table in docs/settings.md is true of the commands, of `Group` and of the engine."""

import inspect
import re

import pytest

import pycoll
from harness import ROOT
from pycoll._tools.cli import main
from pycoll._tools.cli.settings import SETTINGS

PAGE = (ROOT / "docs/settings.md").read_text()
ROWS = {
    name: (variable, commands.split(", "))
    for name, variable, commands in re.findall(
        r"^\| `(\w+)` \| (?:`(\w+)` )?\| ([a-z, ]+) \|", PAGE, re.MULTILINE
    )
}


def test_it_has_a_row_for_each_setting_and_its_variable():
    variables = {each.name: each.variable * each.has_variable for each in SETTINGS}
    assert {name: variable for name, (variable, _) in ROWS.items()} == variables


@pytest.mark.parametrize("command", ["run", "bench", "plan", "simulate"])
def test_a_command_has_the_flags_that_it_lists(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = set(re.findall(r"^  --(\w+)", capsys.readouterr().out, re.MULTILINE))

    assert flags & set(ROWS) == {name for name in ROWS if command in ROWS[name][1]}


def test_it_names_every_argument_of_a_group():
    arguments = set(inspect.signature(pycoll.Group).parameters) - {"comm"}

    assert [name for name in arguments if f"`{name}`" not in PAGE] == []
    assert set(ROWS) - arguments == {"timeout", "aggregators"}


@pytest.mark.ranks(2)
def test_the_engine_knows_each_variable(comm, monkeypatch):
    for variable in set(re.findall(r"PYCOLL_\w+", PAGE)):
        with monkeypatch.context() as patch:
            patch.setenv(f"{variable}X", "1")
            with pytest.raises((pycoll.Error, ValueError), match=rf"Did you mean {variable}\?"):
                pycoll.Group(comm)
