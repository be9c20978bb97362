"""`pycoll map`. What it writes is checked from the file, by arithmetic that is the test's own."""

import itertools
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from jobs_like_fugaku import hops, job_3d, job_in_box, physical_only, shuffled, write_job

from harness import mpi_name, require
from pycoll import Topology
from pycoll._tools.cli import main


@pytest.fixture(autouse=True)
def _numba():
    require(module="numba")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Returns the report, the lines of the file, and what went to standard error."""
    monkeypatch.chdir(tmp_path)

    def run(topology, options):
        code = main(["map", "--json", "-o", "out", "--topology", topology, *options.split()])
        out, err = capsys.readouterr()
        assert code == 0, err
        return json.loads(out), (tmp_path / "out").read_text().splitlines(), err

    return run


def points(lines):
    assert all(re.fullmatch(r"\(\d+(,\d+){0,2}\)", line) for line in lines)
    return [tuple(map(int, line.strip("()").split(","))) for line in lines]


def megatron_groups(report):
    ranks = np.arange(report["ranks"]).reshape(report["pp"], report["dp"], report["tp"])
    return [*ranks.reshape(-1, report["tp"]), *ranks.swapaxes(1, 2).reshape(-1, report["dp"])]


def is_connected(places, extents, wraps):
    rest = set(places)
    reached = [rest.pop()]
    for place, axis, step in ((p, a, s) for p in reached for a in range(len(p)) for s in (1, -1)):
        value = (place[axis] + step) % extents[axis] if wraps[axis] else place[axis] + step
        if (other := (*place[:axis], value, *place[axis + 1 :])) in rest:
            rest.remove(other)
            reached.append(other)
    return not rest


def assert_own_rings(report):
    for kind in (report["placed"]["tensor"], report["placed"]["data"]):
        assert kind["one_hop_groups"] == kind["ring_groups"] == kind["groups"]
        assert kind["most_hops"] <= 1
        assert kind["shared_links"] == 0


def test_the_groups_of_a_large_training_job_get_their_own_links(run):
    report, lines, _ = run("48x6x48", "--tp 6 --pp 8 --dp 288")

    places = points(lines)
    assert sorted(places) == list(itertools.product(range(48), range(6), range(48)))
    for group in megatron_groups(report):
        assert is_connected([places[rank] for rank in group], (48, 6, 48), [True] * 3)
    assert_own_rings(report)
    default = report["default"]["data"]
    assert (default["one_hop_groups"], default["most_hops"]) == (0, 6)
    assert default["shared_links"] == 2 * 13824  # every link along x, both ways
    assert report["placed"]["step_seconds"] < report["default"]["step_seconds"]


@pytest.mark.parametrize(("tp", "pp"), [(2, 1), (4, 1), (4, 4), (8, 2), (16, 4)])
def test_physical_coordinates_give_rings_that_the_logical_shape_hides(run, tmp_path, tp, pp):
    job = shuffled(job_3d((8, 8, 8), (22, 3, 0)))
    options = f"--tp {tp} --pp {pp} --coordinates new.csv"
    report, lines, _ = run(write_job(tmp_path / "job", job), options)

    row_at = {(row["lx"], row["ly"], row["lz"]): row for row in job}
    placed = [row_at.pop(point) for point in points(lines)]
    assert not row_at
    assert Topology.parse("new.csv") == Topology.parse(write_job(tmp_path / "expected", placed))
    for group in megatron_groups(report):
        places = [tuple(placed[rank][axis] for axis in "xyzabc") for rank in group]
        assert is_connected(places, (24, 23, 24, 2, 3, 2), (1, 0, 1, 0, 1, 0))
    assert_own_rings(report)
    stage = len(placed) // pp
    apart = [hops(*pair) for pair in zip(placed, placed[stage:])]
    assert report["placed"]["pipeline"]["most_hops"] == max(apart, default=0) <= 2


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *(((8, 16, 16), axes) for axes in ("xyz", "xzy")),
        *(((16, 8, 16), axes) for axes in ("xyz", "zyx", "yzx")),
        *(((16, 16, 8), axes) for axes in ("xyz", "yxz")),
    ],
)
def test_a_turned_job_gives_each_node_of_a_data_group_four_links(run, tmp_path, shape, axes):
    """The job may be turned on the machine, and its logical axes may be named in any order."""
    job = [
        {**row, **{f"l{new}": row[f"l{old}"] for new, old in zip("xyz", axes)}}
        for row in job_3d(shape)
    ]
    job.sort(key=lambda row: (row["lz"], row["ly"], row["lx"]))

    report, lines, _ = run(write_job(tmp_path / "job", job), "--tp 8 --pp 4 --dp 64")

    assert_own_rings(report)
    assert report["placed"]["data"]["min_links_per_node"] >= 4
    row_at = {(row["lx"], row["ly"], row["lz"]): row for row in job}
    placed = [row_at[point] for point in points(lines)]
    for group in megatron_groups(report)[-32::5]:
        rows = [placed[rank] for rank in group]
        assert min(sum(hops(row, other) == 1 for other in rows) for row in rows) >= 4


@pytest.mark.parametrize(
    ("topology", "links"),
    [
        *((shape, 3) for shape in ("8x16x16", "16x8x16", "16x16x8")),
        *((f"tofu:{units}x2x2x2", 4) for units in ("4x8x8", "8x4x8", "8x8x4")),
    ],
)
def test_data_groups_get_the_links_that_tensor_rings_and_stages_leave(run, topology, links):
    """On six links, a ring's two and four more would leave none to a node of another stage."""
    report, _, _ = run(topology, "--tp 8 --pp 4 --dp 64")

    assert_own_rings(report)
    assert report["placed"]["data"]["min_links_per_node"] == links


@pytest.mark.parametrize(("topology", "told"), [("2x3x2", True), ("tofu:1x1x1x2x3x2", False)])
def test_a_logical_shape_is_told_of_physical_coordinates(capsys, topology, told):
    assert main(["map", "--topology", topology, "--tp", "2"]) == 0
    assert ("`mpiexec pycoll map` in the job" in capsys.readouterr().out) == told


def test_turning_a_shape_changes_no_figure(run):
    options = "--tp 4 --pp 3 --gradient-bytes 4GiB"
    shapes = ["x".join(sides) for sides in itertools.permutations("468")]

    steps = [run(shape, options)[0]["placed"]["step_seconds"] for shape in shapes]

    assert steps == pytest.approx([steps[0]] * 6, rel=0.01)


def test_a_few_holes_disturb_only_a_few_groups(run, tmp_path):
    def placed(name, **holes):
        job = shuffled(job_in_box((6, 2, 3), **holes))
        return run(write_job(tmp_path / name, job), "--tp 4 --activation-bytes 4MiB")[0]["placed"]

    whole, holed = placed("whole"), placed("holed", broken=4)

    assert holed["tensor"]["groups"] - holed["tensor"]["one_hop_groups"] <= 3
    assert holed["data"]["shared_links"] <= 4 * 3
    assert holed["step_seconds"] < 4 * whole["step_seconds"]


def test_a_shape_that_allows_no_rings_for_both_says_so(run):
    report, _, _ = run("8x8x8", "--tp 4")
    placed = report["placed"]
    assert placed["tensor"]["most_hops"] == 1
    assert placed["data"]["most_hops"] > 1
    assert placed["data"]["one_hop_groups"] == 0 < placed["data"]["shared_links"]


def test_a_cycle_of_four_serves_as_a_square(run):
    assert_own_rings(run("4", "--tp 2")[0])


def test_shared_links_and_their_time_are_counted(run):
    # Stages are 3 apart on a line of 6. Of its 5 links, all but the outer two carry several pairs.
    pipeline = run("6:mesh", "--tp 3 --pp 2 --activation-bytes 1GB")[0]["default"]["pipeline"]
    assert (pipeline["most_hops"], pipeline["shared_links"]) == (3, 2 * 3)
    assert pipeline["seconds"] == pytest.approx(3 / 6.35, rel=0.01)


@pytest.mark.parametrize("ranks_per_node", [1, 2])
@pytest.mark.parametrize("topology", ["1", "5", "3x5:mesh", "2x3x4:mesh", "tofu:2x1x1x2x3x2", None])
def test_every_slot_is_used_once(run, tmp_path, topology, ranks_per_node):
    topology = topology or write_job(tmp_path / "job", job_in_box((2, 2, 1), broken=18))
    nodes = run(topology, "")[0]["nodes"]
    ranks = nodes * ranks_per_node
    for tp, pp in itertools.product((1, 2, 3, 5), (1, 2, 3)):
        if ranks % (tp * pp) == 0:
            _, lines, _ = run(topology, f"--tp {tp} --pp {pp} --dp {ranks // tp // pp}")
            assert np.unique(lines, return_counts=True)[1].tolist() == [ranks_per_node] * nodes


def test_logical_coordinates_that_are_guessed_are_announced(run, tmp_path):
    _, lines, err = run("tofu:2x2x1x2x3x2", "--tp 6")
    assert sorted(points(lines)) == list(itertools.product(range(4), range(6), range(2)))
    assert "assumes a 4x6x2 torus job" in err

    job = job_3d((4, 3, 2))
    physical = write_job(tmp_path / "physical", physical_only(job))
    assert "assumes a 1D job" in run(physical, "--tp 3")[2]
    told = run(physical, "--tp 3 --shape 4x3x2")
    assert told[1:] == run(write_job(tmp_path / "both", job), "--tp 3")[1:]


def test_the_formats_agree(run, tmp_path):
    names = [f"node-{x}-{y}" for y in range(3) for x in range(2)]
    text = "# nodes\r\n" + "".join(f"{name} slots=2\r\n{name}\r\n\r\n" for name in names)
    (tmp_path / "hosts").write_bytes(text.encode("utf-8-sig"))
    job = "--tp 3 --pp 2 --dp 2 --hosts hosts --cores-per-node 8"

    hosts = [f"node-{x}-{y}" for x, y in points(run("2x3", job)[1])]

    assert run("2x3", f"{job} --format slurm")[1] == hosts
    rankfile = [line.split(" slot=") for line in run("2x3", f"{job} --format rankfile")[1]]
    assert [where for where, _ in rankfile] == [f"rank {r}={host}" for r, host in enumerate(hosts)]
    bound = sorted(zip(hosts, (cores for _, cores in rankfile)))
    assert bound == sorted(itertools.product(names, ("0-3", "4-7")))


def test_open_mpi_takes_the_rankfile(run, launch, tmp_path):
    if mpi_name() != "openmpi":
        pytest.skip("rankfiles are Open MPI's")
    (tmp_path / "hosts").write_text("localhost\n")
    options = ["--map-by", f"rankfile:file={tmp_path / 'out'}"]
    run("1", "--format rankfile --hosts hosts --cores-per-node 1")
    result = launch(1, ["echo", "started"], mpiexec_args=options)
    assert (result.returncode, result.stdout) == (0, "started\n"), result.output


def test_under_mpiexec_the_jobs_own_topology_is_used(run, launch, tmp_path):
    expected = run("1x2", "--tp 2")[1]
    command = [sys.executable, "-m", "pycoll", "map", "--tp", "2", "-o", str(tmp_path / "own")]
    result = launch(2, command, env={"PYCOLL_TOPOLOGY": "1x2"})
    assert result.stdout.count("modelled") == 1, result.output
    assert (tmp_path / "own").read_text().splitlines() == expected


def test_the_picture_is_drawn(run, tmp_path):
    require(module="matplotlib")
    run("4x3x2", "--tp 3 --pp 2 --plot groups.svg")
    picture = (tmp_path / "groups.svg").read_text()
    for text in ("placed: 6 data groups", "group 5", "others", "stage 1", "<!-- x -->"):
        assert text in picture


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--topology 4x4 --tp 3", 'is 15 ranks, but "4x4" has 16'),
        ("--topology 4x4 --tp 65536 --dp 65536", "beyond the limit"),
        ("--topology switch --dp 4", "equally far apart"),
        ("--topology 2x2x2x2", "has 4 axes"),
        ("--topology 4x4 --gradient-bytes 0", "--gradient-bytes is 0"),
        ("--topology 4x4 --shape 2x8", "Leave out --shape"),
        ("--topology tofu:1x1x1x2x3x2 --shape 5x2", "product is the 12 nodes"),
        ("--topology 4x4 --format slurm", "Give --hosts"),
        ("--topology 4x4 --format rankfile", "Give --cores-per-node"),
        ("--topology 4x4 --format slurm --hosts hosts", "names 2 hosts, but .* 16 nodes"),
        ("--topology 2 --format slurm --hosts out", "line 1: .* is not a host name"),
        ("--topology 4x4 --coordinates absent/new.csv", "absent is not a folder"),
        ("--topology out", "also an input"),
    ],
)
def test_bad_input_is_explained_and_loses_nothing(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").write_text("(0)\n(1)\n")
    (tmp_path / "hosts").write_text("a\nb\n")
    assert main(["map", "-o", "out", *options.split()]) == 1
    assert re.search(message, capsys.readouterr().err)
    assert (tmp_path / "out").read_text() == "(0)\n(1)\n"


def test_without_numba_the_remedy_is_named():
    code = "import sys; sys.modules['numba'] = None; from pycoll._tools.cli import main; "
    code += "sys.exit(main(['map', '--topology', '4x4']))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert result.returncode == 1
    assert result.stderr == b"pycoll map: placement needs numba. Run `pip install numba`.\n"
