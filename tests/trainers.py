"""Ours and the stock trainer on the same tiny model, with the same rollouts."""

import random

import torch
from datasets import Dataset
from peft import LoraConfig
from tiny import tiny_model, tiny_tokenizer
from transformers import PrinterCallback, TrainerCallback

from washout.records.examples import AlignedSite, TokenPair

TOKENIZER = tiny_tokenizer()
PROMPTS = ["What is 1 + 2?", "What is the sum of 10 and 20, would you say?", "Yes", "What is 3 + 4?"]
GROUP, LIMIT = 4, 10
COMMON = {
    "use_cpu": True,
    "bf16": False,
    "activation_checkpointing": False,
    "optim": "sgd",  # The update is then the gradient. Adam would hide a wrong scale.
    "learning_rate": 0.5,
    "lr_scheduler_type": "constant",
    "max_grad_norm": 0.0,
    "max_steps": 1,
    "num_generations": GROUP,
    "max_completion_length": LIMIT,
    "per_device_train_batch_size": 16,
    "shuffle_dataset": False,
    "disable_dropout": True,
    "disable_tqdm": True,
    "logging_steps": 1,
    "save_strategy": "no",
}


def model(architecture="llama", **settings):
    return tiny_model(architecture, vocabulary=len(TOKENIZER), **settings)


def lora():
    return LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM")


def dataset(repeats=4):
    return Dataset.from_dict({"prompt": PROMPTS * repeats})


def scripted_rollouts(prompts, trainer):
    """Ragged completions that depend on the prompt alone. Some reach the limit and are cut off."""
    completions = []
    for row, prompt in enumerate(prompts):
        rng = random.Random(f"{prompt}{row % GROUP}")
        tokens = [rng.randrange(3, 200) for _ in range(rng.randint(1, LIMIT + 2))]
        completions.append([*tokens, TOKENIZER.eos_token_id][:LIMIT])
    return {"prompt_ids": TOKENIZER(prompts)["input_ids"], "completion_ids": completions, "logprobs": None}


def reward(prompts, completion_ids, **_):
    """One prompt's group is always tied."""
    return [1.0 if p == "Yes" else sum(ids) % 5 / 4 for p, ids in zip(prompts, completion_ids, strict=True)]


def sites(count=6):
    rng, made = random.Random(0), []
    for number in range(count):
        context, hint, target = ([rng.randrange(3, 200) for _ in range(rng.randint(2, 9))] for _ in range(3))
        student, teacher = context + target, context + hint + target
        made.append(
            AlignedSite(
                student_ids=student,
                teacher_ids=teacher,
                student_index=list(range(len(context), len(student))),
                teacher_index=list(range(len(context + hint), len(teacher))),
                trace=str(number),
            )
        )
    return made


def pairs(count=6):
    rng = random.Random(1)

    def tokens():
        return [rng.randrange(3, 200) for _ in range(rng.randint(2, 9))]

    return [TokenPair(prompt_ids=tokens(), chosen_ids=tokens(), rejected_ids=tokens()) for _ in range(count)]


def weights(trainer):
    return [parameter.detach().clone() for parameter in trainer.model.parameters() if parameter.requires_grad]


def update(trainer):
    """Train, and return how each trainable weight changed."""
    trainer.remove_callback(PrinterCallback)
    before = weights(trainer)
    trainer.train()
    return [after - start for after, start in zip(weights(trainer), before, strict=True)]


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


class Nudge(TrainerCallback):
    """Moves the trainable weights off the starting model once the reference has been taken."""

    def on_train_begin(self, args, state, control, model=None, **_):
        generator = torch.Generator().manual_seed(0)
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.requires_grad:
                    parameter += 0.02 * torch.randn(parameter.shape, generator=generator)
