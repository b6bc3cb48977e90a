"""Messages and progress bars. All go to stderr, so that stdout can hold a table or JSON."""

import sys
from collections.abc import Iterable
from typing import Any


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def bar(
    items: Iterable[Any] | None = None, *, label: str, unit: str, total: int | None = None, done: int = 0
) -> Any:
    """A tqdm bar with the time left. It redraws rarely when stderr is a log file."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 15.0
    return tqdm(
        items, desc=f"  {label}", unit=unit, total=total, initial=done, mininterval=interval, file=sys.stderr
    )
