"""The saves that a killed run resumes from. One counts only once its state file is in place."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from washout.errors import WashoutError

_STATE_FILE = "washout_state.pt"
_FORMAT_VERSION = 1


def latest(folder: Path) -> Path | None:
    whole = [state.parent for state in folder.glob(f"checkpoint-*/{_STATE_FILE}")]
    return max(whole, key=step_of, default=None)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def save(checkpoint: Path, write_rest: Callable[[], None], state: dict[str, Any], keep: int) -> None:
    """Older saves are pruned only after the new one is whole and on disk."""
    shutil.rmtree(checkpoint, ignore_errors=True)
    draft = checkpoint / f"{_STATE_FILE}.part"
    try:
        write_rest()
        torch.save({"format_version": _FORMAT_VERSION, **state}, draft)
        for file in checkpoint.iterdir():
            with file.open("rb") as handle:
                os.fsync(handle.fileno())
        draft.replace(checkpoint / _STATE_FILE)
    except (OSError, RuntimeError, SafetensorError) as error:
        # torch and safetensors report a full disk as errors of their own, without the errno.
        free = shutil.disk_usage(checkpoint.parent).free // 2**20
        shutil.rmtree(checkpoint, ignore_errors=True)
        raise WashoutError(
            f"Could not write {checkpoint}, with {free} MB free on its disk: {error}\n"
            "If the disk is full, make room and run again. The checkpoint before this one is whole."
        ) from error
    for old in sorted(checkpoint.parent.glob("checkpoint-*"), key=step_of)[:-keep]:
        (old / _STATE_FILE).unlink(missing_ok=True)
        shutil.rmtree(old)


def load(checkpoint: Path, device: torch.device) -> dict[str, Any]:
    state: dict[str, Any] = torch.load(checkpoint / _STATE_FILE, map_location=device, weights_only=True)
    if state["format_version"] > _FORMAT_VERSION:
        raise WashoutError(f"{checkpoint} was written by a newer washout. Upgrade, or delete that folder.")
    return state
