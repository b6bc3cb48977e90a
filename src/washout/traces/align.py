"""From recovery sites to the student's and the hinted teacher's token ids."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from washout.params.base import EMBEDDED
from washout.params.traces import Target
from washout.progress import warn
from washout.records.examples import AlignedSite, CollateReport
from washout.records.traces import Trace, Turn
from washout.traces.guard import check_alignment
from washout.traces.hints import Hint, Hinter
from washout.traces.layout import DroppedError, lay_out
from washout.traces.messages import call_text
from washout.traces.sites import Site, find_sites
from washout.traces.template import ChatTemplate
from washout.traces.texts import clipped

ADVISED_LENGTH = 1536
_MISTAKE_CHARACTERS = 160


class Aligner:
    def __init__(self, tokenizer: Any, hinter: Hinter, max_length: int, target: Target = "recovery") -> None:
        self._template = ChatTemplate(tokenizer)
        self._hinter = hinter
        self._max_length = max_length
        self._target = target
        self._dropped: Counter[str] = Counter()
        self._layers: Counter[str] = Counter()
        self._kinds: Counter[str] = Counter()
        self._changes: Counter[str] = Counter()

    def align(self, traces: Iterable[Trace], *, unique: bool = False) -> Iterator[tuple[Trace, AlignedSite]]:
        """With `unique`, a site whose tokens repeat an earlier one's is dropped."""
        seen = set()
        for trace in warn_if_short(traces, self._max_length):
            for site in find_sites(trace):
                try:
                    aligned, changes = self._align(site)
                    tokens = hash(tuple(aligned.teacher_ids))
                    if unique and tokens in seen:
                        raise DroppedError("duplicate")
                except DroppedError as reason:
                    self._dropped[str(reason)] += 1
                    continue
                seen.add(tokens)
                self._layers[aligned.hint_layer] += 1
                self._kinds[aligned.error_kind] += 1
                self._changes.update(changes)
                yield trace, aligned

    def report(self) -> CollateReport:
        return CollateReport(
            sites=self._layers.total() + self._dropped.total(),
            aligned=self._layers.total(),
            dropped=dict(self._dropped.most_common()),
            hint_layers=dict(self._layers.most_common()),
            error_kinds=dict(self._kinds.most_common()),
            changes=dict(self._changes.most_common()),
        )

    def _align(self, site: Site) -> tuple[AlignedSite, list[str]]:
        step = site.step if self._target == "recovery" else site.mistake.step
        if step is None:
            raise DroppedError("the failed call is not in the log")
        turn = site.trace.turns[step]
        if not (turn.content.strip() or turn.reasoning.strip() or turn.calls):
            raise DroppedError("empty target")
        hint = self._hinter.hint(site)
        if hint is None:
            raise DroppedError("no hint")
        add_hint = partial(_with_note, note=self._note(site, hint))
        layout = lay_out(self._template, site.trace.turns[:step], [turn], self._max_length, add_hint)
        student, teacher, (target,) = layout.prompt_ids, layout.hinted_ids, layout.answer_ids
        aligned = AlignedSite(
            student_ids=student + target,
            teacher_ids=teacher + target,
            student_index=list(range(len(student), len(student) + len(target))),
            teacher_index=list(range(len(teacher), len(teacher) + len(target))),
            trace=site.trace.id,
            step=step,
            error_kind=site.failure.kind,
            hint_layer=hint.layer,
            recovered=site.recovered,
        )
        check_alignment(aligned)
        changes = {
            "middle turns left out": layout.window.left_out,
            "long turns clipped": layout.window.is_clipped,
            "written out as text for the template": layout.rewritten,
        }
        return aligned, [change for change, happened in changes.items() if happened]

    def _note(self, site: Site, hint: Hint) -> str:
        text = clipped(hint.text, self._max_length)  # In characters, so about a quarter of the tokens.
        failure = site.failure
        if self._target == "recovery" or failure.call is None:
            return f"Hint: {text}"
        # Before the mistake, the teacher has seen neither the call nor its result.
        outcome = f" ({failure.evidence})" if failure.evidence not in text else ""
        return (
            f"Hint: this would fail: {clipped(call_text(failure.call), _MISTAKE_CHARACTERS)}{outcome}\n{text}"
        )


def _with_note(context: list[Turn], note: str) -> list[Turn]:
    """The hint joins the last turn. As a user turn of its own it would make some templates drop the
    reasoning before it, and the two sides would differ by more than the hint."""
    if not context or context[-1].role == "assistant":
        return [*context, Turn("user", note)]
    return [*context[:-1], replace(context[-1], content=f"{context[-1].content}\n\n{note}")]


def warn_if_short(traces: Iterable[Trace], max_length: int) -> Iterator[Trace]:
    warned = max_length >= ADVISED_LENGTH
    for trace in traces:
        if not warned and not trace.id.startswith(f"{EMBEDDED}#"):
            warned = True
            warn(
                f"a length of {max_length} tokens is short for real traces: contexts will be cut hard and "
                f"long targets dropped. Set context.max_length (or --max-len) to {ADVISED_LENGTH} or more."
            )
        yield trace
