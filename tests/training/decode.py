"""Greedy decoding with GPT-2, one token at a time."""

import argparse

import torch
from transformers import GPT2Config, GPT2LMHeadModel


@torch.inference_mode()
def complete(model: GPT2LMHeadModel, prompt: torch.Tensor, most_tokens: int) -> list[int]:
    tokens: list[int] = []
    inputs, cache = prompt.cuda(), None
    while len(tokens) < most_tokens and model.config.eos_token_id not in tokens[-1:]:
        output = model(inputs, past_key_values=cache, use_cache=True)
        inputs, cache = output.logits[:, -1:].argmax(dim=-1), output.past_key_values
        tokens.append(inputs.item())
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=80)
    args = parser.parse_args()

    model = GPT2LMHeadModel(GPT2Config()).cuda().eval()
    prompts = [torch.randint(50257, (1, 16 + number % 50)) for number in range(args.prompts)]
    print(sum(len(complete(model, prompt, 64)) for prompt in prompts), "tokens")


if __name__ == "__main__":
    main()
