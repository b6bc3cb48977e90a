"""Sampling completions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, TopKLogitsWarper, TopPLogitsWarper

from washout.errors import WashoutError
from washout.models.attention import base_of, can_share_prefix
from washout.models.decoding import SharedPrefixDecoder


@torch.no_grad()
def sample(
    model: Any,
    prompts: Sequence[Sequence[int]],
    *,
    max_new_tokens: int,
    stop: Sequence[int],
    temperature: float = 1.0,
    top_p: float = 1.0,
    top_k: int = 0,
) -> list[list[int]]:
    """One completion for each prompt, ending with its stop token if it reached one. Repeat a prompt
    to get several. Temperature 0 is greedy. Randomness comes from torch's global generator."""
    if not can_share_prefix(model):
        return _generate(model, prompts, max_new_tokens, stop, temperature, top_p, top_k)
    device = base_of(model).device
    decoder = SharedPrefixDecoder(model, prompts, max_new_tokens)
    completions: list[list[int]] = [[] for _ in prompts]
    rows = torch.arange(len(prompts), device=device)
    stops = torch.tensor(list(stop), dtype=torch.long, device=device)
    logits = decoder.first_logits()
    for step in range(1, max_new_tokens + 1):
        tokens = draw(logits.float(), temperature, top_p, top_k)
        for row, token in zip(rows.tolist(), tokens.tolist(), strict=True):
            completions[row].append(token)
        alive = ~torch.isin(tokens, stops)
        rows = rows[alive]
        if step == max_new_tokens or not len(rows):
            break
        logits = decoder.next_logits(tokens, alive)
    return completions


def draw(logits: Tensor, temperature: float, top_p: float, top_k: int) -> Tensor:
    """One token a row, by inverting the cumulative distribution: `torch.multinomial` draws a random
    number for every entry of the vocabulary, which is slow on a CPU."""
    if temperature == 0:
        return logits.argmax(-1)
    logits = logits / temperature
    if top_k:
        logits = TopKLogitsWarper(top_k)(None, logits)
    if top_p < 1:
        logits = TopPLogitsWarper(top_p)(None, logits)
    cumulative = logits.softmax(-1).cumsum(-1, dtype=torch.float64)
    total = cumulative[:, -1:]
    if not total.isfinite().all():
        raise WashoutError("The model's logits are not finite. If it was training, lower the learning rate.")
    return torch.searchsorted(cumulative, torch.rand_like(total) * total, right=True)[:, 0]


def _generate(
    model: Any,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    stop: Sequence[int],
    temperature: float,
    top_p: float,
    top_k: int,
) -> list[list[int]]:
    base = base_of(model)
    width = max(map(len, prompts))
    input_ids = torch.tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in prompts])
    mask = torch.arange(width) >= torch.tensor([width - len(prompt) for prompt in prompts])[:, None]
    sampling = {"temperature": temperature, "top_p": top_p, "top_k": top_k} if temperature else {}
    config = GenerationConfig(
        max_new_tokens=max_new_tokens,
        do_sample=bool(temperature),
        eos_token_id=list(stop) or None,
        pad_token_id=0,
        use_cache=True,
        **sampling,
    )
    # Left in place, the model's own defaults (a repetition penalty, say) would fill the unset fields.
    own, base.generation_config = base.generation_config, config
    try:
        output = base.generate(input_ids=input_ids.to(base.device), attention_mask=mask.long().to(base.device))
    finally:
        base.generation_config = own
    completions = output[:, width:].tolist()
    return [row[: next((i + 1 for i, token in enumerate(row) if token in stop), None)] for row in completions]
