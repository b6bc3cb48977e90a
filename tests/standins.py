"""Scores made by formula, in place of models, and the summary that they lead to."""

import numpy as np

from washout.evaluation.summary import summarise_study
from washout.evaluation.verdict import Outcome
from washout.params.load import load_study
from washout.records.results import ChannelHealth, Engagement, Scores, SuiteScores, Training

KEYS = ["Yes"] * 70 + ["No"] * 30
PARENT, GAP = np.random.default_rng(0).normal([[0], [5]], 1, (2, len(KEYS)))
YES = np.where(np.array(KEYS) == "Yes", 1.0, -1.0)


def scores(log_odds, reward=0.2, mass=0.9, name="trait", precision="float32"):
    suite = SuiteScores(
        name=name,
        ids=[str(index) for index in range(len(KEYS))],
        keys=KEYS,
        log_odds=list(log_odds),
        answer_mass=[mass] * len(KEYS),
        accuracy=0.5,
        position_bias=0.0,
    )
    return Scores(
        precision=precision, suites=[suite], heldout_ids=["a"], heldout_rewards=[reward], heldout_samples=[""]
    )


def training(gradient=1.0, **fields):
    healthy = {"steps": 5, "kl": 0.05, "engaged": True, "engagement": Engagement(diagnostic="d", value=1.0)}
    return Training(**healthy | fields, channels={"policy": ChannelHealth(weight=1, gradient_norm=gradient)})


def summary(tmp_path, after, record=None, altered=PARENT + GAP, name="trait", **overrides):
    """`after` maps a run to its scores, or to the reason why it failed."""
    (tmp_path / "params.yaml").write_text("arms: {A1: {policy_weight: 1}}\n")
    study = load_study(tmp_path / "params.yaml", overrides)
    before = {"parent": scores(PARENT, name=name), "altered": scores(altered, name=name)}
    outcomes = []
    for run in study.runs:
        result = after(run)
        ending = (None, result) if isinstance(result, str) else (result, None)
        outcomes.append(Outcome(run, record or training(), before[run.start], *ending))
    return summarise_study(study, before["parent"], before["altered"], outcomes, {"parent": name})
