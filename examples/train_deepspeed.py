"""Train a small byte-level GPT on a text file with DeepSpeed, on CPUs.

    mpiexec -n 2 python examples/train_deepspeed.py --text book.txt

The "pycoll" block in deepspeed_config.json selects the backend.
"""

import argparse
import time
from pathlib import Path

import deepspeed.comm as dist
import torch
from gpt import batches, build_gpt, continue_text, next_byte_loss

import pycoll.integrations.deepspeed

HERE = Path(__file__).resolve().parent
CONTEXT = 64


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path, default=HERE.parent / "LICENSE")
    parser.add_argument(
        "--config", "--deepspeed_config", type=Path, default=HERE / "deepspeed_config.json"
    )
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--width", type=int, default=128, help="a multiple of 4")
    parser.add_argument("--checkpoints", type=Path, help="resume from this folder and save to it")
    args = parser.parse_args()
    if not args.text.is_file() or args.text.stat().st_size <= CONTEXT:
        parser.error(f"--text must be a file of more than {CONTEXT} bytes, not {args.text}")
    if args.width <= 0 or args.width % 4:
        parser.error(f"--width must be a positive multiple of 4, not {args.width}")
    return args


def report(message: str) -> None:
    if dist.get_rank() == 0:
        print(message, flush=True)


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(0)
    model = build_gpt(args.layers, args.width, CONTEXT)
    engine, *_ = pycoll.integrations.deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=args.config
    )
    report(f"training on {args.text} with {dist.get_world_size()} ranks of {dist.get_backend()}")
    if args.checkpoints and (args.checkpoints / "latest").exists():
        engine.load_checkpoint(args.checkpoints)

    text = args.text.read_bytes()
    seed = engine.global_steps * dist.get_world_size() + dist.get_rank()
    data = batches(text, engine.train_micro_batch_size_per_gpu(), CONTEXT, seed)
    started = time.perf_counter()
    for step in range(engine.global_steps + 1, args.steps + 1):
        for _ in range(engine.gradient_accumulation_steps()):
            inputs, targets = next(data)
            loss = next_byte_loss(engine(inputs), targets)
            engine.backward(loss)
            engine.step()
        if step in (1, args.steps) or step % 20 == 0:
            report(f"step {step:4}  loss {loss.item():.4f}  {time.perf_counter() - started:6.1f} s")

    if args.checkpoints:
        engine.save_checkpoint(args.checkpoints)
    # Every rank takes part, since under ZeRO-3 each holds only a share of the parameters.
    engine.eval()
    prompt = text[len(text) // 2 :][:CONTEXT]
    sample = continue_text(engine, prompt, 120, CONTEXT)[len(prompt) :]
    report(f"prompt: {prompt.decode(errors='replace')!r}")
    report(f"model:  {sample.decode(errors='replace')!r}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
