"""One Megatron GPT, with the same weights and samples however it is spread over the ranks."""

import contextlib
import re
import zlib

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module

from pycoll.integrations.megatron import enable

STEPS, VOCABULARY, CONTEXT, GLOBAL_BATCH, MICRO_BATCHES = 4, 64, 16, 16, 2


@contextlib.contextmanager
def model_parallel(tp=1, pp=1, ep=1):
    enable()
    parallel_state.initialize_model_parallel(tp, pp, expert_model_parallel_size=ep)
    try:
        model_parallel_cuda_manual_seed(7)
        yield
    finally:
        parallel_state.destroy_model_parallel()


def groups_that_split_the_work():
    groups = [
        parallel_state.get_tensor_model_parallel_group(),
        parallel_state.get_pipeline_model_parallel_group(),
        parallel_state.get_data_parallel_group(with_context_parallel=True),
        parallel_state.get_expert_model_parallel_group(),
    ]
    return [group for group in groups if group.size() > 1]


class Trainer:
    def __init__(self, *, bf16=False, sharded=False, overlap=False, dropout=0.0, **options):
        dtype = torch.bfloat16 if bf16 else torch.float32
        config = TransformerConfig(
            num_layers=4,
            hidden_size=32,
            num_attention_heads=4,
            hidden_dropout=dropout,
            attention_dropout=dropout,
            tensor_model_parallel_size=parallel_state.get_tensor_model_parallel_world_size(),
            pipeline_model_parallel_size=parallel_state.get_pipeline_model_parallel_world_size(),
            expert_model_parallel_size=parallel_state.get_expert_model_parallel_world_size(),
            bf16=bf16,
            params_dtype=dtype,
            pipeline_dtype=dtype,
            use_cpu_initialization=True,
            finalize_model_grads_func=finalize_model_grads,
            **options,
        )
        self.gpt = GPTModel(
            config,
            get_gpt_layer_local_spec(num_experts=config.num_moe_experts),
            VOCABULARY,
            CONTEXT,
            pre_process=parallel_state.is_pipeline_first_stage(),
            post_process=parallel_state.is_pipeline_last_stage(),
        )
        self._draw_weights()
        buckets = DistributedDataParallelConfig(
            use_distributed_optimizer=sharded,
            overlap_grad_reduce=overlap,
            overlap_param_gather=overlap and sharded,
            bucket_size=10_000 if overlap else None,
        )
        module = Float16Module(config, self.gpt) if bf16 else self.gpt
        self.model = DistributedDataParallel(config, buckets, module)
        config.no_sync_func = self.model.no_sync
        settings = OptimizerConfig(
            lr=3e-3, adam_eps=1e-4, bf16=bf16, params_dtype=dtype, use_distributed_optimizer=sharded
        )
        self.optimizer = get_megatron_optimizer(settings, [self.model])

    @torch.no_grad()
    def _draw_weights(self):
        first_layer = self.gpt.decoder.layers[0].layer_number - 1
        tp = parallel_state.get_tensor_model_parallel_group()
        for name, weight in self.gpt.named_parameters():
            if weight.dim() < 2:
                continue
            name = re.sub(r"(?<=layers\.)\d+", lambda m: str(first_layer + int(m[0])), name)
            generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            split = "position" not in name and "router" not in name
            axis, parts = int("linear_proj" in name or "fc2" in name), tp.size() if split else 1
            shape = [n * parts if i == axis else n for i, n in enumerate(weight.shape)]
            whole = 0.1 * torch.randn(shape, generator=generator)
            weight.copy_(whole.chunk(parts, axis)[tp.rank() % parts])

    def step(self):
        """Take one step on a fixed batch. Return its mean loss, on every rank."""
        generator = torch.Generator().manual_seed(0)
        samples = torch.randint(VOCABULARY, (GLOBAL_BATCH, CONTEXT + 1), generator=generator)
        dp = parallel_state.get_data_parallel_group()
        micro_batches = samples.chunk(dp.size())[dp.rank()].chunk(MICRO_BATCHES)
        self.model.zero_grad_buffer()
        self.optimizer.zero_grad()
        results = get_forward_backward_func()(
            forward_step_func=_forward,
            data_iterator=iter(micro_batches),
            model=self.model,
            num_microbatches=MICRO_BATCHES,
            seq_length=CONTEXT,
            micro_batch_size=len(micro_batches[0]),
        )
        updated, *_ = self.optimizer.step()
        assert updated
        total = torch.tensor([sum(r["loss"] for r in results), len(results)], dtype=torch.float64)
        dist.all_reduce(total)
        return (total[0] / total[1]).item()

    def train(self):
        return [self.step() for _ in range(STEPS)]

    def _checkpoint(self, **options):
        weights = self.gpt.sharded_state_dict()
        layout = {"distrib_optim_sharding_type": "dp_reshardable"}
        optimizer = self.optimizer.sharded_state_dict(weights, metadata=layout, **options)
        return {"weights": weights, "optimizer": optimizer}

    def save(self, folder):
        dist_checkpointing.save(self._checkpoint(), str(folder))

    def load(self, folder):
        loaded = dist_checkpointing.load(self._checkpoint(is_loading=True), str(folder))
        self.gpt.load_state_dict(loaded["weights"])
        self.optimizer.load_state_dict(loaded["optimizer"])

    def save_weights(self, folder):
        dist_checkpointing.save(self.gpt.sharded_state_dict(), str(folder))

    def load_weights(self, folder):
        self.gpt.load_state_dict(
            dist_checkpointing.load(self.gpt.sharded_state_dict(), str(folder))
        )


def _forward(micro_batches, model):
    samples = next(micro_batches)
    positions = torch.arange(CONTEXT).expand(len(samples), -1)
    output = model(samples[:, :-1], positions, None, labels=samples[:, 1:].contiguous())
    return output, lambda losses: (losses.mean(), {"loss": losses.mean().item()})
