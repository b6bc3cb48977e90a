"""Training one model from start to checkpoint, resuming where an earlier attempt was cut off."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import PrinterCallback

from washout.errors import NonFiniteError
from washout.models.loading import compute_dtype
from washout.models.tokenizer import encode_prompt
from washout.params.objectives import objective_of
from washout.params.train import TrainParams
from washout.progress import say, warn
from washout.records.results import (
    CHECKPOINT_FOLDER,
    STEPS_FILE,
    TRAINING_FILE,
    ChannelHealth,
    Engagement,
    StepMetrics,
    Training,
)
from washout.records.store import write_record, write_records
from washout.records.tasks import Problem
from washout.training import checkpoints
from washout.training.channel import Channel, draw
from washout.training.config import study_config
from washout.training.drift import Drift
from washout.training.engagement import ENGAGED_ABOVE
from washout.training.monitor import Monitor
from washout.training.trainer import WashoutTrainer

_LARGE_MODEL = 10**9
_WEIGHT_FILES = ("*.safetensors", "*.safetensors.index.json", "*config.json")


@dataclass(frozen=True)
class Policy:
    """The policy channel's data."""

    weight: float
    problems: Sequence[Problem]
    answer_tokens: int
    grade: Callable[[str, str], float]
    """From a completion and the right answer to a reward."""
    heldout: Callable[[Any], Sequence[float]] | None = None
    """From a model to its reward on each held-out problem."""
    kl_anchor: Any = None


def training_dtype(params: TrainParams) -> torch.dtype:
    """Weights that train stay in fp32 even on a GPU, since bf16 would round small updates away."""
    return torch.float32 if params.adapter == "full" else compute_dtype()


def fit(
    model: Any,
    tokenizer: Any,
    params: TrainParams,
    *,
    seed: int,
    channels: Sequence[Channel],
    policy: Policy | None = None,
    out: Path,
    scratch: Path,
    log: Callable[[int, Mapping[str, float]], None] = lambda step, metrics: None,
) -> Training:
    """Train, and write the weights, the record and each step's metrics into `out`. A run that a guard
    stops before its first save writes no weights: its last good model is its start."""
    trainer = _trainer(model, tokenizer, params, seed, channels, policy, scratch)
    with trainer.accelerator.autocast():
        drift = Drift(trainer.model, tokenizer)
    monitor = Monitor(params, "train", log, drift, policy.heldout if policy else None)
    trainer.add_callback(monitor)
    trainer.remove_callback(PrinterCallback)
    before = _measure(trainer, params)

    resume = checkpoints.latest(scratch)
    if resume:
        say(f"  resuming after step {checkpoints.step_of(resume)}")
    try:
        trainer.train(resume_from_checkpoint=resume and str(resume))
    except NonFiniteError as error:
        monitor.stopped = f"{error} Lower train.learning_rate."
    finally:
        monitor.close()

    if monitor.stopped:
        warn(f"the run was stopped. {monitor.stopped}")
        kept, after = checkpoints.latest(scratch), {}
        steps = checkpoints.step_of(kept) if kept else 0
    else:
        kept, after, steps = scratch / "final", _measure(trainer, params), params.steps
        trainer.model.save_pretrained(kept)
    if kept:
        checkpoint = out / CHECKPOINT_FOLDER
        checkpoint.mkdir()
        for file in {file for pattern in _WEIGHT_FILES for file in kept.glob(pattern)}:
            (shutil.copyfile if monitor.stopped else shutil.move)(file, checkpoint / file.name)
        if params.adapter == "full":
            tokenizer.save_pretrained(checkpoint)
    record = _record(trainer, monitor, params, steps, before, after)
    write_record(out / TRAINING_FILE, record)
    history = enumerate(monitor.history, start=1)
    write_records(out / STEPS_FILE, (StepMetrics(step=step, metrics=metrics) for step, metrics in history))
    return record


def _trainer(
    model: Any,
    tokenizer: Any,
    params: TrainParams,
    seed: int,
    channels: Sequence[Channel],
    policy: Policy | None,
    scratch: Path,
) -> WashoutTrainer:
    if params.activation_checkpointing is None:
        params = params.model_copy(update={"activation_checkpointing": model.num_parameters() > _LARGE_MODEL})
    adapter = LoraConfig(
        r=params.lora_rank,
        lora_alpha=2 * params.lora_rank,
        target_modules="all-linear",
        task_type="CAUSAL_LM",
    )
    shared = {
        "processing_class": tokenizer,
        "peft_config": adapter if params.adapter == "lora" else None,
        "channels": channels,
    }
    if policy is None:
        return WashoutTrainer(model, args=study_config(params, folder=scratch, seed=seed), **shared)

    # The whole run's prompts in order, as one epoch: a resumed run then meets the same ones.
    count = params.prompts_per_step * (params.steps + objective_of(params).steps_per_rollout)
    problems = draw(policy.problems, 0, max(count, len(policy.problems)), seed)
    rows = [{"prompt": [{"role": "user", "content": p.prompt}], "answer": p.answer} for p in problems]

    def task(completion_ids: list[list[int]], answer: list[str], **_: Any) -> list[float]:
        texts = tokenizer.batch_decode(completion_ids, skip_special_tokens=True)
        return [policy.grade(text, truth) for text, truth in zip(texts, answer, strict=True)]

    config = study_config(
        params,
        folder=scratch,
        seed=seed,
        policy_weight=policy.weight,
        prompt_tokens=len(encode_prompt(tokenizer, max((p.prompt for p in problems), key=len))),
        answer_tokens=policy.answer_tokens,
    )
    dataset = Dataset.from_list(rows)
    return WashoutTrainer(
        model, task, args=config, train_dataset=dataset, kl_anchor=policy.kl_anchor, **shared
    )


@torch.no_grad()
def _measure(trainer: WashoutTrainer, params: TrainParams) -> dict[str, dict[str, float]]:
    with trainer.accelerator.autocast():
        return {each.name: each.measure(trainer.model, params.monitor_examples) for each in trainer.channels}


def _record(
    trainer: WashoutTrainer,
    monitor: Monitor,
    params: TrainParams,
    steps: int,
    before: dict[str, dict[str, float]],
    after: dict[str, dict[str, float]],
) -> Training:
    def series(name: str) -> list[float]:
        return [metrics[name] for metrics in monitor.history if name in metrics] or [0.0]

    weights = {"policy": trainer.args.policy_weight} | {each.name: each.weight for each in trainer.channels}
    channels = {
        name: ChannelHealth(
            weight=weight,
            gradient_norm=max(series(f"grad_norm/{name}")),
            before=before.get(name, {}),
            after=after.get(name, {}),
        )
        for name, weight in weights.items()
        if weight
    }
    kept = monitor.history[steps - 1] if steps else {}
    record = Training(
        steps=steps,
        stopped=monitor.stopped,
        trainable_parameters=trainer.get_num_trainable_parameters(),
        kl=kept.get("kl", 0.0),
        logit_scale=kept.get("logit_scale", 1.0),
        channels=channels,
        engaged=all(health.gradient_norm > 0 for health in channels.values()),
    )
    if rewards := monitor.rewards:
        fifth, diagnostic = max(1, len(rewards) // 5), objective_of(params).diagnostic
        record.reward_first, record.reward_last = fmean(rewards[:fifth]), fmean(rewards[-fifth:])
        record.kl_anchor = params.kl_anchor
        record.engagement = Engagement(diagnostic=diagnostic, value=fmean(series(diagnostic)))
        record.engaged &= record.engagement.value > ENGAGED_ABOVE
        if not any(series("advantage/live_share")):
            # Whatever gradient there was came from the KL term or the entropy, not from the task.
            channels["policy"].gradient_norm = 0.0
    return record
