"""Whole jobs: how they start and how they end. Each launch costs seconds of importing torch."""

import json
import re
import sys
import textwrap
from importlib.metadata import version

import pytest

from harness import require

RUN = [sys.executable, "-m", "pycoll", "run"]
require(module="torch")
OLD_TORCH = version("torch").startswith(("1.", "2.1."))
IMPORT_BACKEND = "import pycoll.integrations.torch" if OLD_TORCH else ""


def write(path, source):
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return path


def test_a_rank_that_raises_ends_the_job(launch):
    result = launch(
        2,
        f"""
        import sys
        import torch
        import torch.distributed as dist
        {IMPORT_BACKEND}
        assert "mpi4py.MPI" not in sys.modules

        dist.init_process_group("pycoll")
        total = torch.tensor(dist.get_rank() + 10)
        dist.all_reduce(total, async_op=True).get_future().wait()
        print("total", total.item(), flush=True)
        dist.barrier()
        if dist.get_rank() == 1:
            raise KeyError("a bug on rank 1")
        dist.all_reduce(total)
        """,
    )
    assert result.stdout.count("total 21") == 2, result.output
    assert result.returncode != 0
    assert "a bug on rank 1" in result.stderr


def test_torchrun_is_told_to_use_mpiexec(launch, tmp_path):
    script = write(
        tmp_path / "train.py",
        f"""
        import torch.distributed as dist
        {IMPORT_BACKEND}
        dist.init_process_group("pycoll")
        """,
    )
    if OLD_TORCH:
        pytest.skip("an older torchrun cannot be kept to loopback without a fixed port")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = launch(None, [*torchrun, *loopback, script])
    assert result.returncode != 0
    assert "torchrun starts. Start the script with `mpiexec" in result.stderr


def test_run_trains_an_unmodified_script_through_an_aggregator(launch, tmp_path):
    write(tmp_path / "beside.py", "ADDRESS = 'tcp://127.0.0.1:1'")
    script = write(
        tmp_path / "my train.py",
        """
        import json, os, sys
        import torch.distributed as dist
        from mpi4py import MPI
        import beside, torch_training as training

        place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        dist.init_process_group("nccl", beside.ADDRESS, **place)
        sides = [dist.new_group(backend="gloo") for _ in range(2)]
        dist.monitored_barrier(sides[0])
        losses = training.ddp_losses(training.Model())
        dist.Backend.register_backend("real", lambda *args: dist.ProcessGroupGloo(*args))
        real_gloo = dist.new_group(backend="real")
        report = {
            "argv": sys.argv[1:],
            "sizes": [dist.get_world_size(), MPI.COMM_WORLD.size, place["world_size"]],
            "backends": [dist.get_backend(), dist.get_backend(sides[0])],
            "losses": losses,
            "gloo": training.ddp_losses(training.Model(), real_gloo),
            "bytes": dist.group.WORLD.group.stats()["bytes"],
            "gradient_bytes": training.STEPS * training.gradient_bytes(),
        }
        dist.destroy_process_group()

        dist.init_process_group("mpi", rank=0, world_size=0)
        dist.barrier()
        with open(f"report{dist.get_rank()}.json", "w") as file:
            json.dump(report, file)
        """,
    )
    words = ["--topology", "a b", "-m", "--", "é"]

    result = launch(
        3,
        [*RUN, "--aggregators", "1", script, *words],
        cwd=tmp_path,
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )

    assert result.returncode == 0, result.output
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("report*.json")]
    assert len(reports) == 2
    for report in reports:
        assert report["argv"] == words
        assert report["sizes"] == [2, 2, 2]
        assert report["backends"] == ["pycoll", "pycoll"]
        assert report["losses"] == pytest.approx(report["gloo"], abs=1e-5)
        assert report["bytes"] > report["gradient_bytes"]
    for backend in ("nccl", "gloo", "mpi"):
        assert result.stderr.count(f'replacing the backend "{backend}"') == 1


def test_the_summary_names_each_group_and_its_share_of_the_links(launch):
    described = "" if OLD_TORCH else "group_desc='TENSOR'"
    result = launch(
        2,
        f"""
        import torch
        import torch.distributed as dist
        {IMPORT_BACKEND}
        dist.init_process_group("pycoll", pg_options={{"topology": "2"}})
        for group in (dist.new_group({described}), dist.new_group()):
            dist.all_reduce(torch.ones(100_000), group=group)
        """,
        env={"PYCOLL_LOG": "summary"},
    )
    assert result.returncode == 0, result.output
    table = result.stderr.partition("by their time in collectives")[2]
    for name in ("torch-1: 0,1" if OLD_TORCH else "TENSOR", "torch-2: 0,1"):
        assert re.search(rf"{name} +2 +1 +[\d.]+ +[\d.]+% +[\d.]+%", table), result.stderr


def test_aggregator_ranks_never_return_to_the_script(launch):
    result = launch(
        3,
        f"""
        import torch
        import torch.distributed as dist
        {IMPORT_BACKEND}
        try:
            dist.init_process_group("pycoll", pg_options={{"aggregators": 1, "topology": "switch"}})
            total = torch.full((100_000,), dist.get_rank() + 10.0)
            dist.all_reduce(total)
        finally:
            print(f"total {{total.unique().tolist()}} of {{dist.get_world_size()}}", flush=True)
        """,
    )
    assert result.returncode == 0, result.output
    assert result.stdout.count("total [21.0] of 2") == result.stdout.count("total") == 2


@pytest.mark.parametrize(
    "words, text",
    [
        ([], "name the script"),
        (["python", "train.py"], "leave out 'python'"),
        (["trian.py"], "there is no script 'trian.py'"),
    ],
)
def test_run_refuses_a_wrong_command(launch, tmp_path, words, text):
    result = launch(None, [*RUN, *words], cwd=tmp_path)
    assert result.returncode == 2
    assert text in result.stderr


def test_another_library_may_have_wrapped_torchs_functions_first(launch, tmp_path):
    script = """
        import torch, torch.distributed as dist
        c10d = dist.distributed_c10d
        helper = c10d._new_process_group_helper
        c10d._new_process_group_helper = lambda *args, **kwargs: helper(*args, **kwargs)
        import pycoll.integrations.torch

        dist.init_process_group("pycoll")
        one = torch.ones(1)
        dist.all_reduce(one, group=dist.new_group([0, 1]))
        assert one == 2
    """
    result = launch(2, [sys.executable, write(tmp_path / "wrapped.py", script)])

    assert result.returncode == 0, result.output
