"""What a job sent, by Open MPI's count and by pycoll's."""

import itertools
import re

TOFU_UNIT = "tofu:1x1x1x2x3x2"


def monitoring(folder):
    """The variables that make Open MPI write its counts into `folder`."""
    return {
        "OMPI_MCA_pml": "ob1,monitoring",
        "OMPI_MCA_pml_monitoring_enable": "2",
        "OMPI_MCA_pml_monitoring_enable_output": "3",
        "OMPI_MCA_pml_monitoring_filename": folder / "traffic",
    }


def bytes_sent(folder):
    """{(source, destination): bytes}, for messages both inside and outside MPI's collectives."""
    sent = {}
    for path in folder.glob("traffic.*.prof"):
        for line in path.read_text().splitlines():
            if line.startswith(("E\t", "I\t")):
                _, source, destination, size = line.split()[:4]
                pair = int(source), int(destination)
                sent[pair] = sent.get(pair, 0) + int(size)
    return sent


def tofu_unit_links():
    """The one-way links among the 12 ranks of a unit, worked out without pycoll.

    Every two places on an axis of length 2 or on the ring of 3 are neighbours.
    """
    places = [(rank % 2, rank // 2 % 3, rank // 6) for rank in range(12)]
    return {
        (source, destination)
        for source, destination in itertools.permutations(range(12), 2)
        if sum(x != y for x, y in zip(places[source], places[destination])) == 1
    }


def calls_carried(log, group):
    """The calls on `group` by the summary that PYCOLL_LOG=summary writes; 0 if there is none."""
    summary = log.partition(f'pycoll: group "{group}"')[2].partition("pycoll:")[0]
    return sum(map(int, re.findall(r" (\d+) +\d+ +[\d.]+$", summary, re.MULTILINE)))
