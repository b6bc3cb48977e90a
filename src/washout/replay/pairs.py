"""Preference pairs: at a turn whose call failed, a teacher's action is preferred to that call."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from washout.records.examples import TokenPair
from washout.records.pairs import Message, Pair
from washout.records.traces import Trace, Turn
from washout.teachers.base import Hindsight, Question, Teacher
from washout.teachers.recorded import action
from washout.traces.align import DroppedError, warn_if_short
from washout.traces.failures import NOT_THE_CALLS_FAULT
from washout.traces.messages import BREAK, Form, to_messages
from washout.traces.sites import Site, find_sites
from washout.traces.template import Answer, ChatTemplate, Prompt, UnrenderableError
from washout.traces.window import NoRoomError, fit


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
        reply = self._teacher.answer(Question(context, trace.tools, Hindsight(failed, site.recovery.worked)))
        if reply.turn is None:
            raise DroppedError(reply.why_not)
        # Both answers are the bare call. Prose on one side only would be the easiest thing to learn.
        chosen, rejected = reply.turn, Turn("assistant", calls=[action(failed[0])])
        try:
            context, prompt_ids, chosen_ids, rejected_ids = self._tokenise(context, chosen, rejected)
        except UnrenderableError as error:
            raise DroppedError("the template cannot render it") from error
        except NoRoomError as error:
            raise DroppedError("too long") from error
        if chosen_ids == rejected_ids:
            raise DroppedError("identical retry")
        place: dict[str, Any] = {"trace": trace.id, "step": step}
        return (
            Pair(
                prompt=self._messages(context),
                chosen=self._messages([chosen]),
                rejected=self._messages([rejected]),
                teachers=[self._teacher.name],
                **place,
            ),
            TokenPair(prompt_ids=prompt_ids, chosen_ids=chosen_ids, rejected_ids=rejected_ids, **place),
        )

    def _tokenise(
        self, context: list[Turn], chosen: Turn, rejected: Turn
    ) -> tuple[list[Turn], list[int], list[int], list[int]]:
        template = self._template

        def measure(turns: list[Turn]) -> int:
            return len(template.encode(template.prompt(turns).text))

        room = self._max_length - max(
            len(a.ids) for a in self._answers(template.prompt([]), chosen, rejected)
        )
        while room > 0:
            window = fit(context, room, measure, template.count)
            prompt = template.prompt(window.turns)
            better, worse = self._answers(prompt, chosen, rejected)
            prompt_ids = template.prompt_ids(prompt, better)
            excess = len(prompt_ids) + max(len(better.ids), len(worse.ids)) - self._max_length
            if excess <= 0:
                return window.turns, prompt_ids, better.ids, worse.ids
            room -= excess
        raise NoRoomError

    def _answers(self, prompt: Prompt, chosen: Turn, rejected: Turn) -> tuple[Answer, Answer]:
        """In one form after one prompt, or DPO would learn the form."""
        for as_text in (False, True):
            better, worse = (
                self._template.answer(turn, prompt, as_text=as_text) for turn in (chosen, rejected)
            )
            if (better.rewritten, better.overhang) == (worse.rewritten, worse.overhang):
                return better, worse
        raise UnrenderableError("the two answers need different prompts")

    def _messages(self, turns: list[Turn]) -> list[Message]:
        """Calls are written out as text, so that any trainer's template shows them."""
        forms = [Form.NATIVE if turn.role == "system" else Form.TEXT for turn in turns]
        messages = to_messages(turns, forms)
        return [{**message, "content": message["content"].replace(BREAK, "")} for message in messages]
