"""The real uTofu transport in the simulator, and its cost model."""

import pytest

from pycoll._tools.cost import Profile, predict_seconds
from pycoll._tools.simulate import COLLECTIVES, Call, Simulation, simulate

MIB = 1 << 20


def seconds(folder, nbytes, transport="utofu", **figures):
    profile = folder / "profile"
    profile.write_text("version = 1\n" + "".join(f"{k} = {v}\n" for k, v in figures.items()))
    call = Call(range(27), nbytes)
    return simulate("3x3x3", [call], transport=transport, profile=profile, algorithm="torus")[0]


@pytest.mark.parametrize("collective", COLLECTIVES)
@pytest.mark.parametrize(("topology", "ranks"), [("3x4", 12), ("3", 6)])
def test_results_are_right(collective, topology, ranks):
    simulation = Simulation(topology, ranks=ranks, transport="utofu")
    rounds = [[Call(range(ranks), size, collective)] for size in (4, 4036, MIB + 12)]

    assert simulation.holds_data(rounds)
    assert len(simulation.run(rounds)) == 3  # it raises if a result is wrong


def test_every_call_pays_for_registration_on_six_interfaces(tmp_path):
    extra_s = seconds(tmp_path, 16 * MIB, register_s=10e-6) - seconds(
        tmp_path, 16 * MIB, register_s=0
    )
    assert 6 * 5e-6 < extra_s < 2 * 12 * 10e-6


def test_half_of_the_registrations_are_made_while_the_links_are_busy(tmp_path):
    def swing_s(register_s):
        profile = tmp_path / "profile"
        profile.write_text(f"version = 1\nregister_s = {register_s}\n")
        options = {"transport": "utofu", "profile": profile, "algorithm": "swing"}
        return simulate("4x4x4", [Call(range(64), 4 * MIB)], **options)[0]

    all_of_them_s = 2 * 6 * 4e-6
    assert swing_s(4e-6) - swing_s(0) < 0.7 * all_of_them_s


@pytest.mark.parametrize(("topology", "ranks"), [("4x4x4", 64), ("3x5x7", 105)])
def test_a_middling_call_that_looks_ahead_beats_mpi_and_meets_the_model(topology, ranks):
    call = Call(range(ranks), MIB)
    (over_utofu,), (over_mpi,) = (simulate(topology, [call], transport=t) for t in ("utofu", "mpi"))
    modelled_s = predict_seconds(topology, None, MIB, profile=Profile().over("utofu"))

    assert over_utofu < 0.7 * over_mpi
    assert modelled_s == pytest.approx(over_utofu, rel=0.15)


def test_grants_do_not_wait_behind_long_messages():
    call = Call(range(64), 128 * MIB)
    (over_utofu,), (over_mpi,) = (simulate("4x4x4", [call], transport=t) for t in ("utofu", "mpi"))

    assert over_utofu < 1.04 * over_mpi


def test_a_registration_that_costs_more_than_copying_is_avoided(tmp_path):
    assert seconds(tmp_path, MIB, register_s=1e-3) < 1e-3


def test_the_links_that_mpi_drives_do_not_limit_puts(tmp_path):
    assert seconds(tmp_path, MIB, links_at_once=1) == seconds(tmp_path, MIB)


def test_a_short_call_beats_mpi_and_meets_the_model():
    call = Call(range(64), 2048)
    (over_utofu,), (over_mpi,) = (simulate("4x4x4", [call], transport=t) for t in ("utofu", "mpi"))
    modelled_s = predict_seconds("4x4x4", None, 2048, profile=Profile().over("utofu"))

    assert over_utofu < over_mpi
    assert modelled_s == pytest.approx(over_utofu, rel=0.15)
