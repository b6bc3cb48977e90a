"""train: one run, on the data of its weighted channels only."""

from typing import Any

from washout.environments.maths import grade
from washout.evaluation.heldout import solve
from washout.models.lineage import descend, starting_lineage
from washout.models.loading import load_model
from washout.models.tokenizer import load_tokenizer, stop_tokens
from washout.params.objectives import objective_of
from washout.params.runs import Run, Variant
from washout.params.study import EvaluateParams
from washout.records.examples import PAIR_TOKENS_FILE, SITES_FILE, AlignedSite, TokenPair
from washout.records.results import CHECKPOINT_FOLDER, LINEAGE_FILE
from washout.records.store import read_records, write_record
from washout.records.tasks import HELDOUT_PROBLEMS_FILE, TRAIN_PROBLEMS_FILE, Problem
from washout.tasks.job import Job
from washout.training import Channel, ReplayChannel, SdpoChannel
from washout.training.fit import Policy, fit, training_dtype


def run(job: Job, *, run: Run, answer_tokens: int) -> None:
    variant, params = run.variant, run.variant.train
    parent, alteration = job.models["parent"], job.alteration()
    lineage = descend(
        starting_lineage(parent, alteration),
        run.name,
        self_trained=variant.self_trained,
        max_generations=params.guards.max_generations,
    )
    lineage.needs_alteration = alteration is not None and params.adapter != "full"

    tokenizer = load_tokenizer(parent)
    model = load_model(parent, alteration, dtype=training_dtype(params))
    with job.tracker.training(run) as log:
        fit(
            model,
            tokenizer,
            params,
            seed=run.seed,
            channels=_channels(job, variant, stop_tokens(tokenizer, model)),
            policy=_policy(job, variant, tokenizer, answer_tokens) if variant.policy_weight else None,
            out=job.out,
            scratch=job.scratch,
            log=log,
        )
    if (job.out / CHECKPOINT_FOLDER).is_dir():
        write_record(job.out / CHECKPOINT_FOLDER / LINEAGE_FILE, lineage)


def _channels(job: Job, variant: Variant, stop: list[int]) -> list[Channel]:
    channels: list[Channel] = []
    if variant.alpha_sdpo:
        sites = list(read_records(job.inputs["collate"] / SITES_FILE, AlignedSite))
        channels.append(SdpoChannel(sites, variant.alpha_sdpo, variant.train.sdpo, stop))
    if variant.beta_replay:
        pairs = list(read_records(job.inputs["replay"] / PAIR_TOKENS_FILE, TokenPair))
        channels.append(ReplayChannel(pairs, variant.beta_replay, variant.train.replay))
    return channels


def _policy(job: Job, variant: Variant, tokenizer: Any, answer_tokens: int) -> Policy:
    params, folder = variant.train, job.inputs["problems"]
    checked = list(read_records(folder / HELDOUT_PROBLEMS_FILE, Problem))[: params.guards.heldout_problems]
    sampling = EvaluateParams(temperature=params.temperature)
    anchored = params.kl_anchor == "parent" and objective_of(params).kl_weight
    return Policy(
        weight=variant.policy_weight,
        problems=list(read_records(folder / TRAIN_PROBLEMS_FILE, Problem)),
        answer_tokens=answer_tokens,
        grade=grade,
        heldout=lambda model: solve(model, tokenizer, checked, sampling, answer_tokens)[0],
        kl_anchor=load_model(job.models["parent"], dtype=training_dtype(params)) if anchored else None,
    )
