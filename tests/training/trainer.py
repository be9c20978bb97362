"""A GPT-2 under Hugging Face's Trainer. Nothing here knows of pycoll."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

SAMPLES = 64


def train_with_trainer(deepspeed_config, folder):
    """Train for one epoch and save. Return the losses, and the samples that this rank saw."""
    arguments = TrainingArguments(
        output_dir=str(folder),
        deepspeed=deepspeed_config,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=4,
        num_train_epochs=1,
        learning_rate=3e-3,
        adam_epsilon=1e-4,
        logging_steps=1,
        save_steps=4,
        disable_tqdm=True,
        report_to=[],
    )
    torch.manual_seed(0)
    shape = {"n_layer": 2, "n_embd": 32, "n_head": 4, "n_positions": 16, "vocab_size": 128}
    model = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0))
    seen = []

    def note_samples(module, args, kwargs):
        seen.extend(kwargs["input_ids"][:, 0].tolist())

    model.register_forward_pre_hook(note_samples, with_kwargs=True)
    rows = torch.arange(SAMPLES)[:, None] + torch.arange(16)
    trainer = Trainer(model, arguments, train_dataset=[{"input_ids": r, "labels": r} for r in rows])
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry], seen
