"""Shapes and coordinate files, as people write them."""

import copy
import io
import pickle
import re

import numpy as np
import pytest
from jobs_like_fugaku import job_3d, write_job

from pycoll import Topology, TopologyError
from pycoll._native import check, ffi, lib

HEADER = ["rank", "x", "y", "z", "a", "b", "c"]
ROWS = [[0, 23, 5, 1, 0, 0, 0], [1, 0, 5, 1, 0, 0, 0], [2, 0, 12, 1, 1, 2, 1]]


def table(separator=",", rows=(HEADER, *ROWS), end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


def saved_by_numpy():
    text = io.StringIO()
    np.savetxt(text, ROWS, header=" ".join(HEADER))
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "job.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Topology.from_file(path)

    return read


def coordinates(topology):
    ranks = lib.pycoll_topology_ranks(topology._handle)
    found = np.empty((ranks, 6), np.intc)
    lib.pycoll_topology_coordinates(topology._handle, 0, ranks, ffi.from_buffer("int[]", found))
    return found.tolist()


def place(topology, size):
    placed = ffi.new("pycoll_topology **")
    check(lib.pycoll_topology_select(topology._handle, size, ffi.NULL, size, placed))
    return Topology._own(ffi.gc(placed[0], lib.pycoll_topology_free))


@pytest.mark.parametrize(
    ("text", "topology", "canonical"),
    [
        ("4x6x16", Topology((4, 6, 16)), "4x6x16"),
        (" 4 X 6x16:Torus\n", Topology(np.array([4, 6, 16])), "4x6x16"),
        ("3x5:mesh", Topology([3, 5], wrap=False), "3x5:mesh"),
        ("3x5:mesh,torus", Topology((3, 5), wrap=(False, True)), "3x5:mesh,torus"),
        ("2x2:mesh", Topology((2, 2)), "2x2"),
        ("7x1", Topology(7), "7x1"),
    ],
)
def test_text_and_constructor_agree(text, topology, canonical):
    parsed = Topology.parse(text)
    assert parsed == topology
    assert hash(parsed) == hash(topology)
    assert repr(parsed) == f"Topology.parse({canonical!r})"
    assert pickle.loads(pickle.dumps(parsed)) == copy.deepcopy(parsed) == topology


def test_a_selection_of_ranks_does_not_pass_for_the_whole():
    placed = place(Topology((2, 2)), 8)
    assert repr(placed) == "<Topology of 8 ranks on 2x2>"
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(placed)


def test_different_networks_differ():
    texts = ["3x4", "4x3", "3x4:mesh", "12", "switch", "1", "1x1x1x2x3x2", "tofu:1x1x1x2x3x2"]
    topologies = [Topology.parse(text) for text in texts]
    assert len({hash(topology) for topology in topologies}) == len(texts)
    assert all(topologies.count(topology) == 1 for topology in topologies)


def test_the_first_axis_varies_fastest_and_consecutive_ranks_share_a_node():
    found = [row[:2] for row in coordinates(place(Topology((2, 2)), 8))]
    assert found == [[0, 0], [0, 0], [1, 0], [1, 0], [0, 1], [0, 1], [1, 1], [1, 1]]


@pytest.mark.parametrize(
    ("text", "hops"),
    [
        ("tofu:24x1x1x1x1x1", 1),
        ("tofu:23x1x1x1x1x1", 22),
        ("tofu:1x23x1x1x1x1", 22),
        ("tofu:1x1x24x1x1x1", 1),
        ("tofu:1x1x1x2x3x2", 3),
    ],
)
def test_tofu_wraps_b_and_whole_x_and_z(text, hops):
    topology = Topology.parse(text)
    last = lib.pycoll_topology_ranks(topology._handle) - 1
    assert lib.pycoll_topology_hops(topology._handle, 0, last) == hops


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "neither a shape nor an existing file"),
        ("4x", '"4x" is neither a shape'),
        ("swich", '"swich" is neither a shape'),
        ("4x0", "axis 2 has length 0"),
        ("-4x4", "axis 1 has length -4"),
        ("2x2x2x2x2x2x2", "7 axes. Give 1 to 6"),
        ("4x4:tours", '"tours" is not a kind of network'),
        ("4x4x4:mesh,torus", "2 kinds are given for 3 axes"),
        ("4097x4096", "limit of 16777216"),
        ("99999999999999999999x4294967296", "limit of 16777216"),
        ("tofu:2x3x2", "6 axes, not 3"),
        ("tofu:1x1x1x2x4x2", "axis b is out of range.*1 to 3"),
        ("4\0x4", "zero byte"),
        (".", "Is a directory"),
    ],
)
def test_bad_text_is_explained(text, message):
    with pytest.raises(TopologyError, match=message):
        Topology.parse(text)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("4x4",), TypeError, "use Topology.parse"),
        (((2.5, 2),), TypeError, "whole lengths"),
        (((4, 4), "mesh"), TypeError, "wrap is 'mesh'"),
        (((4, 4), [True]), TopologyError, "1 flags for 2 axes"),
        (((),), TopologyError, "0 axes"),
        (((2**64, 2),), TopologyError, "limit of 16777216"),
    ],
)
def test_bad_arguments_are_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        Topology(*arguments)


def test_a_job_that_does_not_fit_is_refused(tmp_path):
    crowded = Topology.parse(write_job(tmp_path / "job", job_3d((2, 3, 2), ranks_per_node=2)))
    with pytest.raises(TopologyError, match="has 6 nodes, which does not fit a job of 8 ranks"):
        place(Topology((2, 3)), 8)
    with pytest.raises(TopologyError, match="lists 24 ranks, which does not fit a job of 48"):
        place(crowded, 48)
    with pytest.raises(TopologyError, match="limit of 16777216"):
        place(Topology.parse("switch"), 2**31 - 1)


SPELLINGS = {
    "clean": table(),
    **{f"separator {s!r}": table(s) for s in [";", "\t", "\t\t", " ", "   ", " , ", "|", "\xa0"]},
    "crlf": table(end="\r\n"),
    "cr": table(end="\r"),
    "no last newline": table().strip(),
    "trailing separator": table(end=",\n"),
    "upper case": table().upper(),
    "column order": table(rows=[row[::-1] for row in (HEADER, *ROWS)]),
    "row order": table(rows=[HEADER, *ROWS[::-1]]),
    "no rank column": table(rows=[row[1:] for row in (HEADER, *ROWS)]),
    "other columns": table(rows=[["host", *HEADER, "note"], *(['"a,b"', *r, ""] for r in ROWS)]),
    "quotes": table(rows=[[f'"{cell}"' for cell in row] for row in (HEADER, *ROWS)]),
    "utf-8 mark": table().encode("utf-8-sig"),
    "utf-16": table("\t", end="\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + table()).encode("utf-16-be"),
    "blanks and comments": table(end=" # ok\n\n,,,\n# x y z\n"),
    "title": "Job 7, a 4 x 4 torus\n(draft)\n2024\n富岳\n\n" + table(),
    "header in a comment": "# " + table(),
    "header repeated": "".join(table(rows=[HEADER, row]) for row in ROWS),
    "comments that resemble errors": table(end=" #OK!\n#####\n#0,1,2,3,4,5,6\n#TODO!\n"),
    "headings": table(" ", end="\n### the next row is yet another one\n"),
    "errors in another column": table(rows=[["host", *HEADER], *(["#N/A", *r] for r in ROWS)]),
    "units": table(rows=[HEADER, ["", "0-23", "0-22", "0-23", "bit", "0-2", "bit"], *ROWS]),
    "numpy": saved_by_numpy(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_all_spellings_of_a_file_mean_the_same(read, spelling):
    topology = read(SPELLINGS[spelling])
    assert coordinates(topology) == [row[1:] for row in ROWS]
    assert topology == read(table())


@pytest.mark.parametrize(
    "line",
    [
        "({},{},{})\n",
        "( {} , {} , {} )\r\n\r\n",
        "({},{},{}) core=12 # (a)\n",
        "({} {} {})\n",
        '"({},{},{})"\n',
    ],
)
def test_a_rank_map_is_a_logical_torus(read, line):
    rows = [(x, y, z) for z in range(2) for y in range(3) for x in range(4)]
    numbered = [(rank, *row) for rank, row in enumerate(rows)]
    assert (
        read("A title\n" + "".join(line.format(*row) for row in rows))
        == read(table(rows=[("rank", "x", "y", "z"), *numbered]))
        == read(table(rows=[("rank", "lx", "ly", "lz"), *numbered]))
        == Topology((4, 3, 2))
    )


def test_a_path_can_be_marked_as_a_mesh_and_take_several_ranks_per_line(read):
    path = str(read("(0)\n(1)\n(2)\n"))
    assert place(Topology.parse(f"{path}:mesh"), 6) == place(Topology(3, wrap=False), 6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("0,1,2\n", "no line is a header"),
        ("rank,x\n", "line 1: no ranks follow"),
        ("rank,x\n0,0\n\n0,1\n", "line 4: rank 0 is a duplicate of line 2"),
        ("rank,x\r\n0,0\r\n2,1\r\n", "line 3: there is a rank 2, but rank 1 is missing"),
        ("rank,x\n4000000000,0\n", "line 2: rank is 4000000000.*limit is 0 to 16777215"),
        ("rank,x\n0,-1\n", "line 2: x is -1, which is out of range"),
        ("rank,x\n0,1.5\n", 'line 2: x is "1.5". Write a whole number'),
        ("rank,x,y\n0,,1\n", 'line 2: x is ""'),
        ("rank,x,y\n0,1\n", "line 2: .* 2 values, but the header on line 1 has 3"),
        ("rank,x\n0,1,2\n", "line 2: .* 3 values"),
        ("rank,x,y\n0,9999,9999\n", "line 2: .* beyond the limit"),
        ("rank,x,x\n0,0,0\n", 'line 1: column "x" is named twice'),
        ("rank,x,z\n0,0,0\n", 'line 1: column "y" is missing'),
        ("rank,x,y,z,a,b\n0,0,0,0,0,0\n", 'line 1: column "c" is missing'),
        ("rnak,x,y\n1,0,0\n0,1,0\n", 'line 1: column "rnak" is unknown'),
        ("rank,x,yy\n0,0,0\n", 'line 1: column "yy" is unknown'),
        (table(rows=[HEADER, [0, 0, 0, 0, 0, 3, 0]]), "line 2: b is 3.*0 to 2"),
        ("x,y\n0,0\n####,1\n", 'line 3: x is "####"'),
        ("0,0\nx,y\n1,0\n", "line 1: this row is above the header on line 2"),
        ("#N/A\n(1)\n", "line 1: this is a spreadsheet's error"),
        ("0,0)\n(1,0)\n", "line 1: .* mistyped"),
        ("\uff080,0\uff09\n(1,0)\n", "line 1: .* round brackets"),
        ("(0,0)\n(1)\n", "line 2: there are 1 coordinates, but 2 on line 1"),
        ("(0,0,0,0,0,0)\n", "line 1: .* not a line of a rank map"),
        ("(0) (1)\n", "line 1: .* not a line of a rank map"),
        ("(0) # comment\n1\n", "line 2: .* not a line of a rank map"),
        (b"PK\3\4\0\0", "line 1: this is not a line of text"),
        pytest.param("rank,x\n" + "0" * 5000, "line 2: .* at most 4096 bytes", id="long"),
    ],
)
def test_a_bad_file_is_explained_with_its_line(read, content, message):
    with pytest.raises(TopologyError, match=f'job.csv": {message}'):
        read(content)


@pytest.mark.parametrize(
    "cell", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV", "#¡VALOR!", "Err:502", "NA", "nan", "0.5"]
)
@pytest.mark.parametrize("row", ["{},0", "0,{}", "{0},{0}", "{}"])
@pytest.mark.parametrize("line", [2, 3])
def test_a_row_with_a_faulty_cell_never_vanishes(read, cell, row, line):
    good = "1,1" if "," in row else "1"
    rows = [good, good]
    rows.insert(line - 2, row.format(cell))
    header = "x,y" if "," in row else "x"
    files = [[header, *rows], ["Job 7", *(f"({row})" for row in rows)]]
    files += [[text.replace(",", separator) for text in files[0]] for separator in "; \t"]
    for lines in files:
        with pytest.raises(TopologyError, match=f"line {line}: .*{re.escape(cell)}"):
            read("\n".join(lines))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(TopologyError, match='absent": No such file'):
        Topology.from_file(tmp_path / "absent")
