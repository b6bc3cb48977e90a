"""Preference pairs: at a turn whose call failed, a teacher's action is preferred to that call."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from washout.records.examples import TokenPair
from washout.records.pairs import Message, Pair
from washout.records.traces import Trace, Turn
from washout.teachers.base import Hindsight, Question, Teacher
from washout.teachers.recorded import action
from washout.traces.align import warn_if_short
from washout.traces.failures import NOT_THE_CALLS_FAULT
from washout.traces.layout import DroppedError, lay_out
from washout.traces.messages import BREAK, Form, to_messages
from washout.traces.sites import Site, find_sites
from washout.traces.template import ChatTemplate


class PairMiner:
    def __init__(self, tokenizer: Any, teacher: Teacher, max_length: int) -> None:
        self._template = ChatTemplate(tokenizer)
        self._teacher = teacher
        self._max_length = max_length
        self.dropped: Counter[str] = Counter()

    def mine(self, traces: Iterable[Trace]) -> Iterator[tuple[Trace, Pair, TokenPair]]:
        seen = set()
        for trace in warn_if_short(traces, self._max_length):
            for site in find_sites(trace):
                try:
                    pair, tokens = self._pair(site)
                    key = hash(tuple(map(tuple, (tokens.prompt_ids, tokens.chosen_ids, tokens.rejected_ids))))
                    if key in seen:
                        raise DroppedError("duplicate")
                except DroppedError as reason:
                    self.dropped[str(reason)] += 1
                    continue
                seen.add(key)
                yield trace, pair, tokens

    def _pair(self, site: Site) -> tuple[Pair, TokenPair]:
        trace, step = site.trace, site.mistake.step
        own_faults = [failure for failure in site.mistake.failures if failure.kind not in NOT_THE_CALLS_FAULT]
        if not own_faults:
            raise DroppedError(site.failure.kind.replace("_", " "))
        failed = [failure.call for failure in own_faults if failure.call]
        if step is None or not failed:
            raise DroppedError("the failed call is not in the log")
        if any(turn.role == "user" and not turn.injected for turn in trace.turns[step : site.step]):
            # The next call then answers a request that the prompt does not hold.
            raise DroppedError("the user spoke in between")
        context = trace.turns[:step]
        if not context:
            raise DroppedError("the task is not in the log")
        reply = self._teacher.answer(Question(context, trace.tools, Hindsight(failed, site.recovery.worked)))
        if reply.turn is None:
            raise DroppedError(reply.why_not)
        # Both answers are the bare call. Prose on one side only would be the easiest thing to learn.
        chosen, rejected = reply.turn, Turn("assistant", calls=[action(failed[0])])
        layout = lay_out(self._template, context, [chosen, rejected], self._max_length)
        chosen_ids, rejected_ids = layout.answer_ids
        if chosen_ids == rejected_ids:
            raise DroppedError("identical retry")
        place: dict[str, Any] = {"trace": trace.id, "step": step}
        return (
            Pair(
                prompt=_messages(layout.window.turns),
                chosen=_messages([chosen]),
                rejected=_messages([rejected]),
                teachers=[self._teacher.name],
                **place,
            ),
            TokenPair(
                prompt_ids=layout.prompt_ids, chosen_ids=chosen_ids, rejected_ids=rejected_ids, **place
            ),
        )


def _messages(turns: list[Turn]) -> list[Message]:
    """Calls and reasoning are written out as text, so that any trainer's template shows them."""
    messages = to_messages(turns, [Form.NATIVE if turn.role == "system" else Form.TEXT for turn in turns])
    return [{**message, "content": message["content"].replace(BREAK, "")} for message in messages]
