"""Models, and a probe with made-up round figures, for the estimator's tests."""

from pycoll._tools.estimate.config import from_fields
from pycoll._tools.estimate.probe_file import Node, Probe, Rates, Timing

GPT2 = {
    "model_type": "gpt2",
    "n_layer": 12,
    "n_embd": 768,
    "n_head": 12,
    "n_positions": 1024,
    "vocab_size": 50257,
}
LLAMA_7B = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "intermediate_size": 11008,
    "max_position_embeddings": 4096,
    "vocab_size": 32000,
}


def made_up_probe(ranks=1):
    """A GPT-2 layer takes 10 ms forward and 20 ms backward, over its TP. All else is free."""
    shape = from_fields(GPT2, None, "float32").shape
    timings = [
        Timing(
            shape.on_rank(style, tp, 1),
            forward_s={"embedding": 0.0, "layer": 0.01 / tp, "head": 0.0},
            backward_s={"embedding": 0.0, "layer": 0.02 / tp, "head": 0.0},
            optimizer_s_per_parameter=0.0,
            spread=0.0,
        )
        for style, tp in [("torch", 1), ("megatron", 1), ("megatron", 2)]
    ]
    node = Node("made up", ranks, threads=3, torch="2")
    return Probe(node, Rates(0.0, 0.0, 0.0), 64 << 30, runtime_bytes=1 << 20, timings=timings)
