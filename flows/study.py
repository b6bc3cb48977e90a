"""The study as a Prefect flow: one task a stage, in the stage table's order."""

import os
import traceback
from pathlib import Path
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, State

from washout.errors import InputError, WashoutError
from washout.flows.states import await_task_records, mark_killed_runs
from washout.params.load import load_study
from washout.pipeline import dvc, preflight
from washout.pipeline.environment import QUIET_AND_PRIVATE
from washout.pipeline.estimate import time_limit
from washout.pipeline.locks import locked
from washout.pipeline.runner import Runner
from washout.pipeline.stages import Stage
from washout.pipeline.watchdog import deadline
from washout.progress import say


class RunsFailedError(WashoutError):
    """Some runs failed. The others finished, and the results were written."""


@flow(name="washout")
def study(
    directory: str = ".", params_file: str | None = None, overrides: dict[str, Any] | None = None
) -> str:
    """Run the study in `directory`, and return its results folder. `overrides` has dotted keys."""
    os.environ.update(QUIET_AND_PRIVATE | dict(os.environ))
    root = Path(directory).resolve()
    runner = Runner(root, load_study(root / (params_file or dvc.PARAMS_FILE), overrides))
    preflight.check_sources(runner)
    preflight.check_tokenizers(runner)
    with locked(root, "run", "another run in this study"):
        mark_killed_runs(root)
        states: dict[str, State[Any]] = {}
        try:
            failed = _run_stages(runner, states)
        finally:
            dvc.commit(root)
            await_task_records(len(states))
    if failed:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in failed.items())
        raise RunsFailedError(f"The report marks these as failed. Running again retries only them.{reasons}")
    return str(root / runner.stages["aggregate"].output)


def _run_stages(runner: Runner, states: dict[str, State[Any]]) -> dict[str, str]:
    failed: dict[str, str] = {}

    # The manifest is the only cache. A Prefect cache beside it could disagree with DVC's view.
    @task(cache_policy=NO_CACHE, persist_result=False, task_run_name="{name}")
    def stage(name: str) -> Any:
        current = runner.stages[name]
        with deadline(time_limit(runner) if current.kind == "train" else None, name):
            built = runner.run(current, failed=failed if current.kind == "aggregate" else None)
        return name if built else Completed(name="Cached", data=name)

    for name, current in runner.stages.items():
        if reason := _failed_input(current, failed):
            failed[name] = reason
            continue
        upstream = [states[each.name] for each in current.inputs.values() if each.name not in failed]
        states[name] = stage(name, return_state=True, wait_for=upstream)
        try:
            states[name].result()
        except Exception as error:
            if current.run is None or isinstance(error, InputError):
                raise
            say(f"{name} failed: {error}" if isinstance(error, WashoutError) else traceback.format_exc())
            failed[name] = f"{type(error).__name__}: {error}"
            traceback.clear_frames(error.__traceback__)  # They hold the model.
    return failed


def _failed_input(stage: Stage, failed: dict[str, str]) -> str | None:
    return failed.get(stage.inputs["train"].name) if "train" in stage.inputs else None
