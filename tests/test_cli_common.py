import argparse
import importlib.metadata
import json
import sys

import pytest

from pycoll._output import format_bytes, format_seconds, format_table, write_atomically
from pycoll._tools.cli import _common, main


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("0", 0),
        ("8B", 8),
        ("1048576", 2**20),
        ("4k", 4096),
        ("4kB", 4000),
        ("64MiB", 2**26),
        (" 1.5 gib", 3 * 2**29),
        ("1.6GiB", 1_717_986_918),
        ("1e6", 10**6),
        ("2\u00a0MB", 2 * 10**6),
    ],
)
def test_sizes_read_as_people_write_them(text, nbytes):
    assert _common.size(text) == nbytes


@pytest.mark.parametrize(
    "text", ["", "-1", "k", "1.5", "4 bits", "0x10", "inf", "1,024", "4k4", "4iB", "9999999T"]
)
def test_a_bad_size_is_quoted_in_its_error(text):
    with pytest.raises(argparse.ArgumentTypeError, match=repr(text)):
        _common.size(text)


@pytest.mark.parametrize(
    "text", ["1:30:00", "0-01:30:00", "90m", "90 Minutes", "1.5h", "1h 30min", "5400s", "0d1h30m"]
)
def test_times_read_as_people_write_them(text):
    assert _common.duration(text) == _common.timeout(text) == 5400


@pytest.mark.parametrize("text", ["", "90", "1:30", "1:75:00", "1h30", "30m1h", "-1h", "0s", "h"])
def test_a_bad_or_ambiguous_time_is_quoted_in_its_error(text):
    with pytest.raises(argparse.ArgumentTypeError, match=repr(text)):
        _common.duration(text)


def test_a_timeout_alone_is_seconds():
    assert [_common.timeout(text) for text in ("2.5", "inf")] == [2.5, float("inf")]


@pytest.mark.parametrize("text", ["8,1,024", "1.000", "2.5"])
def test_a_count_with_a_separator_is_not_misread(text):
    with pytest.raises(argparse.ArgumentTypeError):
        _common.list_of(_common.positive_int)(text)


def test_a_plan_follows_the_variables_unless_a_flag_overrides_them(monkeypatch, capsys):
    monkeypatch.setenv("PYCOLL_TOPOLOGY", "4x4")
    monkeypatch.setenv("PYCOLL_ALGORITHM", "Ring")
    for flags, method in (([], "ring"), (["--algorithm", "torus"], "torus")):
        assert main(["plan", "--bytes", "1MiB", "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["method"] == method

    monkeypatch.setenv("PYCOLL_ALGORITHM", "rings")
    assert main(["plan", "--bytes", "1MiB"]) == 1
    assert "PYCOLL_ALGORITHM: 'rings'" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["plan", "simulate"])
def test_a_collective_is_named_as_loosely_as_for_bench(capsys, command):
    options = "--topology 3 --bytes 1k --json --collective Reduce-Scatter"

    assert main([command, *options.split()]) == 0

    assert json.loads(capsys.readouterr().out)["collective"] == "reduce_scatter"


def test_version_is_that_of_the_installed_package(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"pycoll {importlib.metadata.version('pycoll')}\n"


def test_quantities_take_the_nearest_unit():
    assert [format_bytes(n) for n in (8, 1023, 3 * 2**19)] == ["8 B", "1023 B", "1.5 MiB"]
    assert [format_seconds(s) for s in (1.234e-6, 0.0009999, 4000)] == [
        "1.23 us",
        "1 ms",
        "4,000 s",
    ]


def test_a_table_aligns_names_left_and_numbers_right():
    table = format_table(["name", "n"], [["a", 100], ["longer", 2]], left=1)
    assert table.splitlines() == ["name      n", "a       100", "longer    2"]


def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    script, link = tmp_path / "job.sh", tmp_path / "link"
    script.write_text("old")
    script.chmod(0o750)
    link.symlink_to(script)

    write_atomically(link, "new")

    assert (script.read_text(), script.stat().st_mode & 0o777) == ("new", 0o750)
    assert sorted(tmp_path.iterdir()) == [script, link]


@pytest.mark.parametrize(
    ("path", "message"),
    [("a.txt", "must end in .png"), ("no/a.png", "not a folder"), ("a.png", "pip install")],
)
def test_a_plot_that_cannot_be_drawn_is_refused_at_once(path, message, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    parser = argparse.ArgumentParser()
    _common.add_plot_argument(parser, "it", "it.png")
    with pytest.raises(SystemExit):
        parser.parse_args(["--plot", path])
    assert message in capsys.readouterr().err
