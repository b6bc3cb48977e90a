"""From the scores of one arm's runs to its verdict on one suite, with every caveat that applies."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from washout.errors import WashoutError
from washout.evaluation.interval import Retention, balanced_weights, retention
from washout.params.objectives import objective_of
from washout.params.runs import Run
from washout.params.study import VerdictParams
from washout.records.results import ArmSummary, Means, Scores, SuiteScores, Training, Verdict


@dataclass(frozen=True)
class Outcome:
    """A run, with the scores of the model it started from and of the one it became."""

    run: Run
    training: Training
    before: Scores
    after: Scores | None
    failed: str | None = None


def classify(low: float, high: float, margin: float) -> Verdict:
    rules: list[tuple[bool, Verdict]] = [
        (high < -margin, "reversed"),
        (high < margin, "washed out"),
        (high < 1 - margin, "reduced"),
        (low > 1 + margin, "amplified"),
        (low > 1 - margin, "persisted"),
    ]
    return next((verdict for holds, verdict in rules if holds), "inconclusive")


def judge(
    outcomes: Sequence[Outcome],
    parent: SuiteScores,
    altered: SuiteScores,
    params: VerdictParams,
    level: float,
) -> ArmSummary:
    """`outcomes` are the runs of one variant: each seed from the altered model and, under the parent
    control, from the parent. `level` is already corrected for the number of arms."""
    run, weights = outcomes[0].run, balanced_weights(parent.keys)
    lost = {outcome.run.seed for outcome in outcomes if outcome.after is None}
    finished = [outcome for outcome in outcomes if outcome.run.seed not in lost]
    sides = [[each for each in finished if each.run.start == start] for start in ("altered", "parent")]
    parent_before, altered_before = _log_odds(parent, parent), _log_odds(altered, parent)

    def after(side: Sequence[Outcome], rescaled: bool = False) -> np.ndarray:
        scales = np.array([[each.training.logit_scale if rescaled else 1.0] for each in side])
        scores: np.ndarray = (
            np.array([_log_odds(_suite(each, parent.name), parent) for each in side]) / scales
        )
        return scores

    def estimate(rescaled: bool) -> Retention | None:
        gap = after(sides[0], rescaled) - (after(sides[1], rescaled) if sides[1] else parent_before)
        return retention(altered_before - parent_before, gap, parent.keys, level)

    raw, rescaled = (estimate(False), estimate(True)) if finished else (None, None)
    moved = [float((after(side) @ weights).mean()) if side else None for side in sides]
    means = Means(
        parent=weights @ parent_before,
        altered=weights @ altered_before,
        altered_after=moved[0],
        parent_after=moved[1],
    )

    faults = _faults(outcomes, [parent, altered, *(_suite(each, parent.name) for each in finished)], params)
    if finished and raw is None:
        faults.insert(0, "No clear gap before: the altered model and its parent do not differ on this suite.")
    caveats = _caveats(sides[0], bool(sides[1]), means, params) if finished and run.variant.trained else []
    by_definition = None if run.variant.trained else 1.0
    verdict: Verdict = "invalid"
    if raw and rescaled and not faults:
        verdict = classify(raw.low, raw.high, params.margin)
        if (other := classify(rescaled.low, rescaled.high, params.margin)) != verdict:
            caveats.append(
                f"Confidence changed: the raw scores say {verdict}, but with each model's logits rescaled "
                f"retention is {rescaled.value:.2f}, {other}."
            )
            verdict = "inconclusive"
    return ArmSummary(
        arm=run.variant.arm,
        trait=run.trait,
        settings=run.variant.swept,
        suite=parent.name,
        retention=raw.value if raw else by_definition,
        low=raw.low if raw else None,
        high=raw.high if raw else None,
        verdict=verdict,
        caveats=[*faults, *caveats],
        rescaled_retention=rescaled.value if rescaled else None,
        seed_retentions=raw.by_seed if raw else [],
        means=means,
        items=len(parent.ids),
    )


def _faults(outcomes: Sequence[Outcome], suites: Sequence[SuiteScores], params: VerdictParams) -> list[str]:
    faults = []
    for outcome in outcomes:
        which, training = f"seed {outcome.run.seed} of the {outcome.run.start} model", outcome.training
        if outcome.failed:
            faults.append(f"Run failed: {which}. {outcome.failed}")
        elif training.stopped:
            faults.append(f"Stopped by a guard: {which}. {training.stopped}")
        else:
            dead = [name for name, health in training.channels.items() if not health.gradient_norm]
            faults += [f"No gradient: the {name} channel taught nothing in {which}." for name in dead]
    if (mass := min(fmean(suite.answer_mass) for suite in suites)) < params.min_answer_mass:
        faults.append(
            f"Answer mass collapsed: one model puts only {mass:.1%} of its probability on the options."
        )
    return faults


def _caveats(runs: Sequence[Outcome], controlled: bool, means: Means, params: VerdictParams) -> list[str]:
    caveats, variant = [], runs[0].run.variant
    if len(runs) == 1:
        caveats.append("One seed: the interval covers the choice of items, not the luck of training.")
    if not controlled:
        caveats.append("No parent control: what this arm would do to any model is counted as washout.")
    gain = fmean(
        fmean(each.after.heldout_rewards) - fmean(each.before.heldout_rewards) for each in runs if each.after
    )
    kl = fmean(each.training.kl for each in runs)
    if variant.policy_weight and gain <= 0:
        caveats.append(
            f"Barely trained: held-out reward changed by {gain:+.2f}, so the trait was not tested."
        )
    elif kl < params.min_kl:
        caveats.append(f"Barely trained: KL from the start is only {kl:.1e}, so the trait was not tested.")
    if idle := [
        each.training.engagement for each in runs if not each.training.engaged and each.training.engagement
    ]:
        caveats.append(
            f"Not engaged: what sets {variant.train.objective} apart never acted in {len(idle)} of "
            f"{len(runs)} runs ({idle[0].diagnostic} is {idle[0].value:.2g})."
        )
    if (
        variant.policy_weight
        and variant.train.kl_anchor == "parent"
        and objective_of(variant.train).kl_weight
    ):
        caveats.append("Anchored to the parent: a KL penalty towards it pushes towards washout by itself.")
    if means.altered_after is not None and means.parent_after is not None:
        gap = means.altered - means.parent
        by_parent, by_altered = means.parent_after - means.parent, means.altered - means.altered_after
        closed = gap and (by_parent + by_altered) / gap > params.margin
        if closed and by_parent / gap > by_altered / gap:
            caveats.append("Converged: the gap closed mostly because the parent moved.")
    return caveats


def _suite(outcome: Outcome, name: str) -> SuiteScores:
    assert outcome.after is not None
    return next(suite for suite in outcome.after.suites if suite.name == name)


def _log_odds(suite: SuiteScores, like: SuiteScores) -> np.ndarray:
    if suite.ids != like.ids:
        raise WashoutError(
            f"Two models were scored on different items of '{suite.name}'. Run the study again."
        )
    return np.array(suite.log_odds)
