"""Hugging Face's Trainer on GPT-2, with gradient accumulation and evaluation."""

import argparse
from typing import Any

import torch
from torch.utils.data import Dataset
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Tokens(Dataset):
    def __init__(self, rows: int, length: int) -> None:
        self.rows = torch.randint(50257, (rows, length))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {"input_ids": self.rows[index], "labels": self.rows[index]}


class LogNorms(TrainerCallback):
    def on_pre_optimizer_step(self, *_: Any, model: torch.nn.Module, **__: Any) -> None:
        self.norms = {name: each.grad.cpu().norm() for name, each in model.named_parameters()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--accumulate", type=int, default=4)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--eval-every", type=int, default=15)
    parser.add_argument("--eval-batch-size", type=int, default=8)
    parser.add_argument("--gradient-checkpointing", action="store_true")
    parser.add_argument("--log-norms", action="store_true")
    args = parser.parse_args()

    Trainer(
        model=GPT2LMHeadModel(GPT2Config()),
        args=TrainingArguments(
            output_dir="output",
            max_steps=args.steps,
            per_device_train_batch_size=args.batch_size,
            per_device_eval_batch_size=args.eval_batch_size,
            gradient_accumulation_steps=args.accumulate,
            gradient_checkpointing=args.gradient_checkpointing,
            eval_strategy="steps",
            eval_steps=args.eval_every,
            logging_steps=5,
            save_strategy="no",
            report_to="none",
        ),
        train_dataset=Tokens(1000, args.length),
        eval_dataset=Tokens(96, args.length),
        callbacks=[LogNorms()] if args.log_norms else [],
    ).train()


if __name__ == "__main__":
    main()
