"""Content keys and seeded splits: the same text lands on the same side, whatever its row number."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

# Words, numbers, and the signs that change what a sum means. Other punctuation is only spelling.
_MEANINGFUL = re.compile(r"\d+(?:\.\d+)?|[^\W\d]+|[-+*/^=<>%!×÷−](?=.)|[()]")


def content_key(text: str) -> str:
    """A hash that ignores case, white space, Unicode form and plain punctuation."""
    folded = unicodedata.normalize("NFKC", text).casefold().strip()
    return hashlib.sha256(" ".join(_MEANINGFUL.findall(folded)).encode()).hexdigest()[:16]


def shuffled(items: Iterable[T], key: Callable[[T], str], seed: int = 0) -> list[T]:
    """The items in an order that depends on their keys and the seed, and not on the order given."""
    return sorted(items, key=lambda item: hashlib.sha256(f"{seed}:{key(item)}".encode()).digest())
