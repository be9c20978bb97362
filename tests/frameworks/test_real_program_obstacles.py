"""What stood between `pycoll run` and the pretrain_gpt.py of Megatron-LM and its forks.

Those programs are no packages, so each test lays out the few lines that it needs of one.
"""

import json
import sys
import textwrap

import pytest

from harness import require

RUN = [sys.executable, "-m", "pycoll", "run"]

MEGATRON_LM = {
    "megatron/core/__init__.py": "",
    "megatron/core/transformer/custom_layers/batch_invariant_kernels.py": """
        import triton
        import triton.language as tl

        @triton.jit(launch_metadata=None)
        def kernel(size: tl.constexpr): ...
        """,
    "megatron/legacy/fused_kernels.py": "def load(args): raise OSError('no nvcc')",
    "megatron/training/__init__.py": "",
    "megatron/training/arguments.py": """
        from argparse import Namespace

        def parse_args(**flags):
            return Namespace(**flags)
        """,
    "megatron/training/initialize.py": """
        import torch
        from megatron.core.transformer.custom_layers import batch_invariant_kernels
        from megatron.legacy import fused_kernels

        def initialize_megatron(allow_no_cuda=False):
            assert allow_no_cuda or torch.cuda.is_available()
            assert torch.cuda.get_device_properties(torch.device("cuda:0")).major >= 10
            fused_kernels.load(None)
        """,
    "train.py": """
        import importlib.util, multiprocessing, sys
        import pytest, torch

        def write_checkpoint():
            sys.exit(10 + torch.cuda.device_count())

        if __name__ == "__main__":
            from megatron.training import arguments, initialize

            initialize.initialize_megatron()
            if not importlib.util.find_spec("triton"):
                with pytest.raises(ModuleNotFoundError, match="needs triton"):
                    initialize.batch_invariant_kernels.kernel[1](1)

            writer = multiprocessing.get_context("spawn").Process(target=write_checkpoint)
            writer.start()
            writer.join()
            assert writer.exitcode == 11

            @torch.compile(backend="aot_eager", fullgraph=True)
            def shifted(x):
                return x.to("cuda").sin() + torch.ones(1, device=torch.cuda.current_device())

            assert shifted(torch.zeros(1, device="cuda")) == 1

            dropout_state = torch.cuda.get_rng_state()
            assert next(iter(torch.utils.data.DataLoader([7]))) == 7
            assert torch.equal(torch.cuda.get_rng_state(), dropout_state)

            arguments.parse_args(transformer_impl="local", masked_softmax_fusion=True)
            print("all is well")
            arguments.parse_args(
                transformer_impl="transformer_engine", masked_softmax_fusion=True, bf16=True
            )
        """,
}

FORK = {
    "megatron/__init__.py": "import torch; DEVICE = torch.cuda.current_device()",
    "megatron/core/__init__.py": "from . import parallel_state",
    "megatron/core/parallel_state.py": "",
    "megatron/model/vision/knn_monitor.py": """
        import torchvision.transforms as T
        from torchvision.datasets import VisionDataset

        class Images(VisionDataset): ...
        """,
    "megatron/mpu/random.py": "def _set_cuda_rng_state(state): pass",
    "megatron/optimizer.py": """
        def accepts(tensor, *names):
            return all(tensor.type() == name for name in names)
        """,
    "train.py": """
        import os, torch
        import megatron.core, megatron.model.vision.knn_monitor
        from megatron import optimizer
        from megatron.mpu import random

        assert os.environ["LOCAL_SIZE"] == "1"
        state, drawn = torch.cuda.get_rng_state(), torch.rand(1)
        random._set_cuda_rng_state(state)
        assert torch.rand(1) == drawn
        assert optimizer.accepts(drawn, "torch.cuda.FloatTensor", "torch.cpu.FloatTensor")
        assert not optimizer.accepts(drawn, "torch.cuda.HalfTensor")
        """,
}


def run(launch, folder, files, *options):
    require(module="torch")
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))
    return launch(1, [*RUN, *options, "train.py"], cwd=folder)


def test_megatron_lm_starts_and_is_told_which_flags_to_use(launch, tmp_path):
    result = run(launch, tmp_path, MEGATRON_LM)
    assert "all is well" in result.stdout, result.output
    assert result.returncode == 1
    assert "use --transformer-impl local" in result.stderr
    assert "add --no-masked-softmax-fusion" in result.stderr


def test_a_fork_with_its_own_older_core_starts(launch, tmp_path):
    result = run(launch, tmp_path, FORK)
    assert result.returncode == 0, result.output


@pytest.mark.parametrize("choice, imports, devices", [("on", "", 1), ("off", ", megatron", 0)])
def test_the_stand_in_can_be_switched(launch, tmp_path, choice, imports, devices):
    script = f"import torch{imports}; print(torch.cuda.device_count())"
    files = {"megatron/__init__.py": "", "train.py": script}
    result = run(launch, tmp_path, files, "--cuda-stand-in", choice)
    assert result.stdout == f"{devices}\n", result.output


def test_a_block_that_would_train_on_gloo_gets_a_warning(launch):
    require(module="deepspeed")
    config = json.dumps({"train_batch_size": 1})
    result = launch(
        None,
        f"""
        import sys, warnings
        import deepspeed, pytest, torch.distributed as dist

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            deepspeed.DeepSpeedConfig({config})
        with pytest.warns(RuntimeWarning, match="runs on gloo. Start it with `mpiexec pycoll run"):
            deepspeed.DeepSpeedConfig({config} | {{"pycoll": {{}}}})
        assert "mpi4py.MPI" not in sys.modules
        """,
        env={"GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"},
    )
    assert result.returncode == 0, result.output
