"""Fitting a long context into a token budget.

The task, the latest request and the last exchange always stay. Whole exchanges go from the middle.
Only if that is not enough is text cut from inside the longest turns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from washout.records.traces import Turn
from washout.traces.texts import clipped, edited, texts_of

Measure = Callable[[list[Turn]], int]

_SYSTEM_SHARE = 1 / 8
_USUAL_CHARACTERS_A_TOKEN = 4
_MOST_CHARACTERS_A_TOKEN = 12
_TURN_TOKENS = 8
_SHORTEST_CLIP = 48


class NoRoomError(Exception):
    """What must stay does not fit."""


@dataclass(frozen=True)
class Window:
    turns: list[Turn]
    left_out: int = 0
    is_clipped: bool = False


def fit(turns: Sequence[Turn], budget: int, measure: Measure, count: Callable[[str], int]) -> Window:
    """`measure` gives the exact tokens of a whole context, and `count` those of one text."""
    turns = list(turns)
    if _characters_within(turns, budget * _MOST_CHARACTERS_A_TOKEN) and measure(turns) <= budget:
        return Window(turns)
    kept = {step: turns[step] for step in _essential(turns)}
    if 0 in kept and turns[0].role == "system":
        # A harness's system prompt can be longer than the whole budget, and says least about the site.
        kept[0] = _clip(turns[0], int(budget * _SYSTEM_SHARE * _USUAL_CHARACTERS_A_TOKEN))
    shortened, used = _clipped_to_fit(list(kept.values()), budget, measure)
    kept = dict(zip(kept, shortened, strict=True))
    added = _recent_exchanges(turns, set(kept), budget - used, count)
    while True:
        chosen = kept | {step: turns[step] for exchange in added for step in exchange}
        window = [chosen[step] for step in sorted(chosen)]
        if not added or measure(window) <= budget:
            is_clipped = any(turn != turns[step] for step, turn in kept.items())
            return Window(window, len(turns) - len(window), is_clipped)
        added.pop()


def _essential(turns: list[Turn]) -> list[int]:
    requests = [step for step, turn in enumerate(turns) if turn.role == "user" and not turn.injected]
    replies = [step for step, turn in enumerate(turns) if turn.role == "assistant"]
    last_exchange = range(replies[-1] if replies else max(0, len(turns) - 1), len(turns))
    system = [0] if turns and turns[0].role == "system" else []
    orphans = [] if replies else [step for step, turn in enumerate(turns) if turn.role == "tool"]
    return sorted({*system, *requests[:1], *requests[-1:], *orphans, *last_exchange})


def _clipped_to_fit(turns: list[Turn], budget: int, measure: Measure) -> tuple[list[Turn], int]:
    """Every text is cut to one common length, so the longest give way first."""
    lengths = sorted(len(text) for turn in turns for text in texts_of(turn))
    allowance = min(sum(lengths), budget * _MOST_CHARACTERS_A_TOKEN)
    while True:
        cap = max(_common_length(lengths, allowance), _SHORTEST_CLIP)
        shortened = [_clip(turn, cap) for turn in turns]
        used = measure(shortened)
        if used <= budget:
            return shortened, used
        if cap == _SHORTEST_CLIP:
            raise NoRoomError
        allowance = int(allowance * min(budget / used, 0.97))


def _common_length(lengths: list[int], allowance: int) -> int:
    for place, length in enumerate(lengths):
        share = allowance // (len(lengths) - place)
        if length > share:
            return share
        allowance -= length
    return max(lengths, default=0)


def _recent_exchanges(
    turns: list[Turn], kept: set[int], room: int, count: Callable[[str], int]
) -> list[range]:
    """Latest first. An exchange is a turn with the results that follow it, so no result loses its call."""
    exchanges, end = [], len(turns)
    for step in reversed(range(len(turns))):
        if step in kept:
            end = step
        elif turns[step].role != "tool":
            exchange = turns[step:end]
            if not _characters_within(exchange, room * _MOST_CHARACTERS_A_TOKEN):
                break
            room -= sum(_TURN_TOKENS + sum(map(count, texts_of(turn))) for turn in exchange)
            if room < 0:
                break
            exchanges.append(range(step, end))
            end = step
    return exchanges


def _characters_within(turns: list[Turn], limit: int) -> bool:
    """Saves tokenising megabytes to learn that they do not fit."""
    for turn in turns:
        limit -= _TURN_TOKENS + sum(map(len, texts_of(turn)))
        if limit < 0:
            return False
    return True


def _clip(turn: Turn, characters: int) -> Turn:
    return edited(turn, partial(clipped, characters=max(characters, _SHORTEST_CLIP)))
