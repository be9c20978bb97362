"""The uTofu transport, on the strict emulator. tests/system/test_on_tofu.py has the long runs."""

import pytest

import pycoll
from harness import ROOT, launch

CHECK = ROOT / "jobs/fugaku/check.py"
ALLREDUCE = """
    import numpy as np, pycoll
    from mpi4py import MPI

    try:
        print(pycoll.allreduce(pycoll.Group(MPI.COMM_WORLD, "3"), np.ones(50_000)).min())
    except pycoll.Error as error:
        print(error.ranks, error)
"""


@pytest.fixture
def run(tofu):
    def run(ranks, command, profile=None, **settings):
        variables = tofu.variables(**settings)
        if profile:
            variables["PYCOLL_PROFILE"] = tofu.folder / "profile.txt"
            variables["PYCOLL_PROFILE"].write_text(f"version = 1\n{profile}\n")
        result = launch(ranks, command, env=variables, timeout_s=300)
        assert (result.returncode, tofu.breaches()) == (0, []), result.output
        return result

    return run


def sent_bytes(tofu):
    return sum(flow["bytes"] for flow in tofu.flows())


@pytest.mark.parametrize(
    ("topology", "settings"),
    [
        ("2x2", {"seed": 1, "toq": 2, "unrequested": 1, "tnis": 2, "short_rank": 1}),
        ("2", {"seed": 2, "profile": "register_s = 0", "refused_percent": 50}),
    ],
)
def test_every_collective_is_right_when_resources_are_short(run, tofu, topology, settings):
    assert "Every result was right" in run(4, [CHECK, topology], **settings).stdout
    assert sent_bytes(tofu) > 50e6


@pytest.mark.parametrize(
    "settings",
    [
        {"seed": 3, "profile": "register_s = 1e-4"},
        {"seed": 4, "profile": "register_s = 0"},
        {"seed": 5, "profile": "register_s = 0", "refused_percent": 70},
    ],
)
def test_messages_that_are_granted_ahead_land_in_their_places(run, tofu, settings):
    script = """
        import os, time, numpy as np, pycoll
        from mpi4py import MPI
        from pycoll._tools.cost import Profile
        from pycoll._tools.plan.planner import Call, Placement, Planner

        group = pycoll.Group(MPI.COMM_WORLD, "2x2x2")
        machine = Profile.load(os.environ["PYCOLL_PROFILE"]).over("utofu").machine
        for turn, count in enumerate([60_001, 1_500_001, 60_001]):
            call = Call(count, algorithm="swing")
            assert Planner(Placement("2x2x2"), machine).select(call).looks_ahead
            ramp = np.arange(count, dtype=np.float32) % 1021 + turn
            arrays = [ramp * (group.rank + 1) for _ in range(3)]
            requests = [pycoll.iallreduce(group, each, algorithm="swing") for each in arrays]
            time.sleep(0.05 * (group.rank == turn))  # the others run as far ahead as they can
            for request in requests:
                assert np.array_equal(request.wait(), 36 * ramp)
    """
    run(8, script, **settings)

    assert sent_bytes(tofu) > 1e6


def test_a_mismatch_of_granted_messages_is_named_and_moves_no_data(run, tofu):
    script = """
        import numpy as np, pycoll
        from mpi4py import MPI

        group = pycoll.Group(MPI.COMM_WORLD, "2")
        try:
            pycoll.allreduce(group, np.ones(100_000), op=("sum", "max")[group.rank])
        except pycoll.MismatchError as error:
            print(error.ranks)
    """
    assert run(2, script).stdout.count("(0, 1)") == 2
    assert sent_bytes(tofu) < 16_000


@pytest.mark.parametrize("tags", [512, 1])
def test_a_message_longer_than_a_put_is_cut_or_else_goes_through_mpi(run, tofu, tags):
    script = """
        import numpy as np, pycoll
        from mpi4py import MPI

        group = pycoll.Group(MPI.COMM_WORLD, "2", chunk_bytes=1 << 25)
        part = np.arange(2_200_000)
        got = pycoll.alltoall(group, np.concatenate([part, -part]) * (group.rank + 1))
        assert np.array_equal(got, np.concatenate([part, 2 * part]) * (1 - 2 * group.rank))
    """
    run(2, script, tags=tags, short_rank=1)

    assert (sent_bytes(tofu) > 2 * 17e6) == (tags > 1)


def test_a_rank_that_leaves_in_the_middle_of_a_message_breaks_no_rule(tofu):
    script = """
        import numpy as np, pycoll
        from mpi4py import MPI

        group = pycoll.Group(MPI.COMM_WORLD, "2", chunk_bytes=1 << 25, timeout_s=60)
        array = np.full(4 << 20, 1.0 - group.rank)
        request = pycoll.ibroadcast(group, array, root=0)
        if group.rank == 1:
            while not array[0] and not request.test():
                pass
            raise KeyError("lost")
        request.wait()
        pycoll.barrier(group)
    """
    result = launch(2, script, env=tofu.variables(), timeout_s=300)

    assert tofu.breaches() == []
    assert "PeerError" in result.stderr and "raised KeyError" in result.stderr, result.output


@pytest.mark.parametrize(
    ("profile", "taken"), [("utofu_speedup = 0.9", False), ("utofu_speedup = 1.5", True)]
)
def test_auto_takes_utofu_only_where_a_profile_found_it_faster(run, tofu, profile, taken):
    assert run(3, ALLREDUCE, profile, transport="auto").stdout.split() == ["3.0"] * 3
    assert (sent_bytes(tofu) > 0) == taken


def test_under_auto_all_ranks_fall_back_when_one_has_no_tag(run, tofu):
    result = run(3, ALLREDUCE, "utofu_speedup = 2", transport="auto", tags=0, short_rank=2)

    assert result.stdout.split() == ["3.0"] * 3
    assert "rank 2 cannot use it (no tag is left" in result.stderr
    assert sent_bytes(tofu) == 0


def test_under_utofu_all_ranks_say_which_has_no_queue(run):
    lines = run(3, ALLREDUCE, vcqs=0, short_rank=1).stdout.splitlines()

    assert len(lines) == 3
    assert all(line.startswith("(1,)") and "no queue is left" in line for line in lines)


@pytest.mark.ranks(2)
def test_a_wrong_or_missing_transport_is_explained(comm, monkeypatch):
    monkeypatch.setenv("PYCOLL_TRANSPORT", "tofu")
    with pytest.raises(ValueError, match=r"PYCOLL_TRANSPORT is 'tofu'\. Use auto, mpi or utofu"):
        pycoll.Group(comm)
    with pytest.raises(pycoll.Error, match=r"cannot use it: libtofucom\.so"):
        pycoll.Group(comm, transport="utofu")
    with pytest.raises(pycoll.MismatchError, match=r"(?s)transport=mpi.*transport=auto"):
        pycoll.Group(comm, transport=["mpi", "auto"][comm.rank])
