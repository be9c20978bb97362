"""Really train a list of configurations, and record each one's step times and peak memory.

    mpiexec -n 2 python benchmarks/estimate_train.py JOBS.json RESULTS.json

Nothing here comes from the estimator: DDP and ZeRO train Hugging Face's models, and Megatron its
own GPTModel. Peak memory is the growth of the resident set from just before the model is built.
"""

from __future__ import annotations

import ctypes
import gc
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

WARM_UP_STEPS = {"ddp": 5, "zero3": 3}  # these two watch their first steps, then change course
LEARNING_RATE = 1e-4
CLIP_NORM = 1.0

Job = dict[str, Any]
StepAndClose = tuple[Callable[[], None], Callable[[], None]]


def hugging_face_model(job: Job) -> torch.nn.Module:
    import transformers

    config = transformers.AutoConfig.for_model(**job["config"], use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config)
    if job["recompute"]:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model.train()


def micro_batches(job: Job) -> torch.Tensor:
    shape = (job["micro_batches"], job["micro_batch"], job["sequence"])
    return torch.randint(job["config"]["vocab_size"], shape)


def ddp_step(job: Job) -> StepAndClose:
    from pycoll.integrations.torch import DistributedDataParallel

    model = DistributedDataParallel(hugging_face_model(job))
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
    *early, last = micro_batches(job)

    def step() -> None:
        for tokens in early:
            with model.no_sync():
                model(tokens, labels=tokens).loss.backward()
        model(last, labels=last).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()

    return step, lambda: None


def zero_step(job: Job) -> StepAndClose:
    from pycoll.integrations import deepspeed

    config = {
        "train_micro_batch_size_per_gpu": job["micro_batch"],
        "gradient_accumulation_steps": job["micro_batches"],
        "gradient_clipping": CLIP_NORM,
        "optimizer": {"type": "AdamW", "params": {"lr": LEARNING_RATE, "torch_adam": True}},
        "zero_optimization": {"stage": int(job["strategy"][-1])},
        "pycoll": {},
    }
    engine, *_ = deepspeed.initialize(model=hugging_face_model(job), config=config)
    batches = micro_batches(job)

    def step() -> None:
        for tokens in batches:
            engine.backward(engine(tokens, labels=tokens).loss)
            engine.step()

    return step, engine.destroy


def megatron_model(job: Job) -> torch.nn.Module:
    from megatron.core import parallel_state
    from megatron.core.distributed import finalize_model_grads
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.transformer import TransformerConfig

    given = job["config"]
    if given["model_type"] == "llama":
        sizes = {
            "num_layers": given["num_hidden_layers"],
            "hidden_size": given["hidden_size"],
            "num_attention_heads": given["num_attention_heads"],
            "num_query_groups": given["num_key_value_heads"],
            "ffn_hidden_size": given["intermediate_size"],
            "gated_linear_unit": True,
            "activation_func": torch.nn.functional.silu,
            "normalization": "RMSNorm",
            "add_bias_linear": False,
        }
    else:
        sizes = {
            "num_layers": given["n_layer"],
            "hidden_size": given["n_embd"],
            "num_attention_heads": given["n_head"],
        }
    if job["recompute"]:
        sizes.update(
            recompute_granularity="full", recompute_method="uniform", recompute_num_layers=1
        )
    config = TransformerConfig(
        **sizes,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        use_cpu_initialization=True,
        pipeline_dtype=torch.float32,
        tensor_model_parallel_size=job["tp"],
        pipeline_model_parallel_size=job["pp"],
        finalize_model_grads_func=finalize_model_grads,
    )
    return GPTModel(
        config,
        get_gpt_layer_local_spec(normalization=config.normalization),
        given["vocab_size"],
        job["sequence"],
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        share_embeddings_and_output_weights=given["tie_word_embeddings"],
        position_embedding_type="rope" if given["model_type"] == "llama" else "learned_absolute",
    )


def megatron_step(job: Job) -> StepAndClose:
    from megatron.core import distributed, parallel_state, tensor_parallel
    from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
    from megatron.core.pipeline_parallel import get_forward_backward_func

    parallel_state.initialize_model_parallel(job["tp"], job["pp"], create_gloo_process_groups=False)
    tensor_parallel.model_parallel_cuda_manual_seed(0)
    bare = megatron_model(job)
    sharded = job["distributed_optimizer"]
    settings = distributed.DistributedDataParallelConfig(
        use_distributed_optimizer=sharded, overlap_grad_reduce=job["dp"] > 1
    )
    model = distributed.DistributedDataParallel(bare.config, settings, bare)
    if settings.overlap_grad_reduce:
        bare.config.no_sync_func = model.no_sync
    optimizer = get_megatron_optimizer(
        OptimizerConfig(lr=LEARNING_RATE, clip_grad=CLIP_NORM, use_distributed_optimizer=sharded),
        [model],
        use_gloo_process_groups=False,
    )
    batches = micro_batches(job)
    positions = torch.arange(job["sequence"]).expand(job["micro_batch"], -1)
    future = torch.ones(1, 1, job["sequence"], job["sequence"], dtype=torch.bool).triu(1)

    def forward(
        batches: Iterator[torch.Tensor], model: torch.nn.Module
    ) -> tuple[torch.Tensor, Callable]:
        tokens = next(batches)
        return model(tokens, positions, future, labels=tokens), lambda losses: (losses.mean(), {})

    def step() -> None:
        model.zero_grad_buffer()
        optimizer.zero_grad()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=iter(batches),
            model=model,
            num_microbatches=len(batches),
            seq_length=job["sequence"],
            micro_batch_size=job["micro_batch"],
            forward_only=False,
        )
        optimizer.step()

    return step, parallel_state.destroy_model_parallel


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024


def largest(values: list[float]) -> list[float]:
    tensor = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()


def train(job: Job) -> dict[str, Any]:
    gc.collect()
    gc.freeze()  # or DeepSpeed's set-up spends seconds collecting among the libraries' objects
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the resident set's high-water mark
    resident = status_bytes("VmRSS")
    torch.manual_seed(0)
    started = time.perf_counter()
    build = {"ddp": ddp_step, "megatron": megatron_step}.get(job["strategy"], zero_step)
    step, close = build(job)
    for _ in range(WARM_UP_STEPS.get(job["strategy"], 2)):
        step()
    dist.barrier()
    ends = [time.perf_counter()]
    for _ in range(job["steps"]):
        step()
        dist.barrier()
        ends.append(time.perf_counter())
    peak = status_bytes("VmHWM") - resident
    close()
    return {
        "step_s": [after - before for before, after in zip(ends, ends[1:])],
        "peak_bytes": largest([peak])[0],
        "set_up_s": ends[0] - started,
    }


def load_frameworks(jobs: list[Job]) -> None:
    """Train a toy of each kind, so that no job's memory includes code loaded on first use."""
    import deepspeed  # noqa: F401

    toy_sizes = {"n_layer": 2, "n_embd": 32, "num_hidden_layers": 2, "hidden_size": 32}
    toy_sizes.update(intermediate_size=32, n_head=2, num_attention_heads=2, num_key_value_heads=2)
    for job in {(j["strategy"], j["config"]["model_type"]): j for j in jobs}.values():
        config = {key: toy_sizes.get(key, value) for key, value in job["config"].items()}
        train({**job, "config": config, "steps": 0, "micro_batches": 1, "micro_batch": 1})


def main() -> None:
    import pycoll.integrations.torch  # noqa: F401 (registers the backend, also in a source tree)
    from pycoll.integrations import megatron

    jobs = json.loads(Path(sys.argv[1]).read_text())
    torch.set_num_threads(1)
    dist.init_process_group("pycoll")
    megatron.enable()
    load_frameworks(jobs)
    runtime_bytes = status_bytes("VmRSS")
    started = time.perf_counter()
    results = []
    for job in jobs:
        results.append(train(job))
        if dist.get_rank() == 0:
            print(f"{len(results)}/{len(jobs)}", end=" ", file=sys.stderr, flush=True)
    if dist.get_rank() == 0:
        seconds = time.perf_counter() - started
        record = {"runtime_bytes": runtime_bytes, "seconds": seconds, "results": results}
        Path(sys.argv[2]).write_text(json.dumps(record))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
