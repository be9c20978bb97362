"""Machine profiles: reading them, what they change, and measuring one."""

import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pycoll._tools.cost import Profile
from pycoll._tools.plan.planner import Call, Placement, Planner, method_name
from pycoll._tools.tune.profile import MEANINGS, format_profile

TEXT = "version = 1\nlatency_s = 2.5e-6\nchunk_bytes = 65536\nmpi_sizes = 8, 1024\n"
FIGURES = {**Profile().figures(), "latency_s": 2.5e-6, "chunk_bytes": 65536, "mpi_sizes": 1032}


def load(folder, content):
    path = folder / "profile.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Profile.load(path).figures()


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.upper().replace(" = ", "\t=\t"),
        TEXT.replace(" = ", ": ").replace("\n", "  # measured = 3\n\n"),
        TEXT.replace("65536", '"64 KiB"').replace("1024", "1k,").replace("2.5e-6", "0.0000025"),
    ],
)
def test_a_profile_reads_the_same_however_it_was_saved(tmp_path, content):
    assert load(tmp_path, content) == FIGURES


def test_every_figure_survives_writing_and_reading(tmp_path):
    assert set(MEANINGS) == set(FIGURES)
    assert load(tmp_path, format_profile(FIGURES, ["two\nlines = 3"])) == FIGURES


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("version = 1", "version = 2", "line 1: the version is '2'"),
        ("version = 1", "", "has no version"),
        ("2.5e-6", "2,5e-6", "line 2: latency_s is '2,5e-6'"),
        ("2.5e-6", "2.5us", "latency_s is '2.5us'"),
        ("2.5e-6", "nan", "latency_s is 'nan'"),
        ("2.5e-6", "-1", "from 0 to 10"),
        ("2.5e-6", "", "latency_s is ''"),
        ("65536", "65,536", "without separators"),
        ("65536", "65.536", "whole number"),
        ("1024", "1,024", "powers of two"),
        ("latency_s", "latency", "'latency' is not a key. The keys are version, latency_s"),
        ("chunk_bytes = 65536", "latency_s = 1", "line 3: latency_s is set twice"),
        ("chunk_bytes =", "chunk_bytes", "is no setting"),
        ("65536", "\0", "is not text"),
    ],
)
def test_a_wrong_profile_is_refused_with_the_cause(tmp_path, old, new, complaint):
    with pytest.raises(ValueError, match=complaint):
        load(tmp_path, TEXT.replace(old, new))


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from(list(MEANINGS)), st.text("0123456789.e-,k #", max_size=5)))
)
def test_any_profile_that_is_accepted_gives_a_finite_time(tmp_path_factory, lines):
    text = "version = 1\n" + "".join(f"{key} = {value}\n" for key, value in lines[:2])
    try:
        profile = Profile(**load(tmp_path_factory.getbasetemp(), text))
    except ValueError as error:
        assert "line" in str(error)
    else:
        assert 0 < Planner(Placement("3x4"), profile.machine).select(Call(1 << 20)).seconds < 1e9


@pytest.mark.parametrize(
    ("call", "options", "hands_over"),
    [
        (Call(256), {}, True),
        (Call(511), {}, True),
        (Call(512), {}, False),
        (Call(255), {}, False),
        (Call(256, op="max"), {}, False),
        (Call(512, dtype="bfloat16"), {}, False),
        (Call(256, algorithm="ring"), {}, False),
        (Call(256, "reduce"), {}, False),
        (Call(256), {"strict": True}, False),
        (Call(256), {"members": range(4)}, False),
    ],
)
def test_auto_hands_over_only_what_was_measured_and_is_exact(call, options, hands_over):
    profile = Profile(tuned_ranks=8, tuned_nodes=8, mpi_sizes=1024)
    placement = Placement("8", members=options.get("members"))
    planner = Planner(placement, profile.machine, strict="strict" in options)
    assert (method_name(planner.select(call)) == "mpi") == hands_over


def test_tune_writes_a_profile_of_what_it_measured(launch, tmp_path):
    path = tmp_path / "a profile.txt"
    options = ["--topology", "2", "--max-bytes", "64KiB", "--json", "-o", str(path)]
    env = {"PYCOLL_SUMS": "a kind that would be refused if it reached the timed calls"}
    result = launch(2, [sys.executable, "-m", "pycoll", "tune", *options], env=env, timeout_s=240)

    assert result.returncode == 0, result.output
    report, figures = json.loads(result.stdout), Profile.load(path).figures()
    assert {key: figures[key] for key in report["figures"]} == pytest.approx(
        report["figures"], 1e-4
    )
    measured = {"latency_s", "link_bytes_per_s", "add_bytes_per_s", "background_share"}
    assert measured <= set(report["figures"])
    assert (figures["tuned_ranks"], figures["tuned_nodes"]) == (2, 2)
    assert list(report["seconds"]["8"]) == ["auto", "ring", "torus", "swing", "mpi"]


def test_tune_refuses_an_unwritable_file_before_measuring(launch, tmp_path):
    result = launch(
        2, [sys.executable, "-m", "pycoll", "tune", "-o", str(tmp_path / "no" / "file")]
    )
    assert result.returncode != 0
    assert "its folder does not exist" in result.stderr
    assert "measuring" not in result.stderr
