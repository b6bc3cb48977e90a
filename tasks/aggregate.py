"""aggregate: the verdicts, and the files in results/."""

from collections.abc import Mapping

from washout.evaluation.summary import summarise_study
from washout.evaluation.verdict import Outcome
from washout.params.runs import Run, Study
from washout.records.results import SCORES_FILE, TRAINING_FILE, Scores, Training
from washout.records.store import read_record
from washout.report import write_results
from washout.tasks.job import Job


def run(job: Job, *, study: Study, failed: Mapping[str, str] | None = None) -> None:
    """`failed` maps the stages that did not finish to the reason."""
    failures = failed or {}
    baselines = {
        start: read_record(job.inputs[start] / SCORES_FILE, Scores) for start in ("parent", "altered")
    }

    def outcome(run: Run) -> Outcome:
        before, train, evaluate = baselines[run.start], f"train-{run.name}", f"evaluate-{run.name}"
        if not run.variant.trained:
            return Outcome(run, Training(), before, before)
        if reason := failures.get(train) or failures.get(evaluate):
            return Outcome(run, Training(), before, None, reason)
        training = read_record(job.inputs[train] / TRAINING_FILE, Training)
        return Outcome(run, training, before, read_record(job.inputs[evaluate] / SCORES_FILE, Scores))

    models = {role: source.label for role, source in job.models.items()}
    outcomes = [outcome(run) for run in study.runs]
    summary = summarise_study(study, baselines["parent"], baselines["altered"], outcomes, models)
    write_results(summary, job.out)
    job.tracker.publish(summary, job.out)
