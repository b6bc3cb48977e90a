"""Locks that the operating system releases when their holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from washout.progress import say

STATE_FOLDER = ".washout"
"""In a study: what is neither a parameter nor a stage's output."""


@contextmanager
def locked(root: Path, name: str, waiting_for: str | None = None) -> Iterator[None]:
    """Re-entrant within a thread."""
    path = root / STATE_FOLDER / "locks" / f"{name}.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, is_singleton=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if waiting_for:
            say(f"Waiting for {waiting_for}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
