"""Many regular expressions tried in one pass, in time linear in any input."""

from collections.abc import Iterable

import re2

OPTIONS = re2.Options()
OPTIONS.max_mem, OPTIONS.log_errors = 32 << 20, False


class PatternSet:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._set = re2.Set.SearchSet(OPTIONS)
        for pattern in patterns:
            self._set.Add(pattern.encode())
        # RE2 reports a failed search as no match, which a pattern that always matches exposes.
        self._set.Add(b"^")
        self._set.Compile()

    def matching(self, data: bytes) -> list[int]:
        """The places of the patterns that match somewhere, in order."""
        places = self._set.Match(data)
        if not places:
            raise MemoryError("RE2 ran out of memory")
        return sorted(places)[:-1]
