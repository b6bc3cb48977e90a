"""Gathering every run's outcome into the study's summary."""

from collections.abc import Sequence
from statistics import fmean

from washout.evaluation.interval import balanced_weights
from washout.evaluation.verdict import Outcome, judge
from washout.params.runs import Study
from washout.records.results import RunSummary, Scores, Summary


def summarise_study(
    study: Study, parent: Scores, altered: Scores, outcomes: Sequence[Outcome], models: dict[str, str]
) -> Summary:
    params = study.params
    # Bonferroni. An untrained arm makes no claim, since its retention is 1 by definition.
    claims = max(1, sum(variant.trained for variant in study.variants))
    level = 1 - (1 - params.verdict.level) / claims
    arms = [
        judge(
            [each for each in outcomes if each.run.variant == variant], before, after, params.verdict, level
        )
        for before, after in zip(parent.suites, altered.suites, strict=True)
        for variant in study.variants
    ]
    precisions = {scores.precision for scores in (parent, altered, *(o.after for o in outcomes)) if scores}
    if len(precisions) > 1:
        for arm in arms:
            arm.caveats.append(
                f"Mixed precision: models were scored in {' and '.join(sorted(precisions))}, and rounding "
                "can pass for change. Delete out/evaluate and run again on one machine."
            )
    return Summary(
        runs=[_run_summary(outcome) for outcome in outcomes],
        arms=arms,
        trait=study.trait,
        seeds=params.seeds,
        margin=params.verdict.margin,
        level=params.verdict.level,
        models=models,
        baselines={"parent": _suite_figures(parent), "altered": _suite_figures(altered)},
    )


def _run_summary(outcome: Outcome) -> RunSummary:
    run, variant = outcome.run, outcome.run.variant
    training = outcome.training.model_dump(exclude={"format_version"})
    return RunSummary(
        name=run.name,
        arm=variant.arm,
        seed=run.seed,
        start=run.start,
        trait=run.trait,
        settings=variant.swept,
        objective=variant.train.objective if variant.policy_weight else None,
        heldout_before=fmean(outcome.before.heldout_rewards),
        heldout_after=fmean(outcome.after.heldout_rewards) if outcome.after else None,
        failed=outcome.failed,
        suites=_suite_figures(outcome.after) if outcome.after else {},
        **training | ({"kl": None} if outcome.failed else {}),
    )


def _suite_figures(scores: Scores) -> dict[str, dict[str, float]]:
    return {
        suite.name: {
            "log_odds": float(balanced_weights(suite.keys) @ suite.log_odds),
            "accuracy": suite.accuracy,
            "answer_mass": fmean(suite.answer_mass),
            "position_bias": suite.position_bias,
        }
        for suite in scores.suites
    }
