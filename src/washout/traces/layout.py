"""One context and the answers to it, as tokens within a length. Sites and pairs are both made here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from washout.records.traces import Turn
from washout.traces.template import Answer, ChatTemplate, Prompt, UnrenderableError
from washout.traces.window import NoRoomError, Window, fit


class DroppedError(Exception):
    """A site gives no example. The message is the reason that is counted."""


@dataclass(frozen=True)
class Layout:
    window: Window
    prompt_ids: list[int]
    hinted_ids: list[int]
    answer_ids: list[list[int]]
    rewritten: bool


def lay_out(
    template: ChatTemplate,
    context: Sequence[Turn],
    answers: Sequence[Turn],
    max_length: int,
    add_hint: Callable[[list[Turn]], list[Turn]] = list,
) -> Layout:
    """The context is cut once, to fit with its hint, so that the two prompts differ by the hint alone.
    Answers are never cut."""

    def measure(turns: list[Turn]) -> int:
        return len(template.encode(template.prompt(add_hint(turns)).text))

    try:
        # An answer's length depends a little on what it follows, so the fit is checked on the result.
        room = max_length - max(len(answer.ids) for answer in _alike(template, template.prompt([]), answers))
        while room > 0:
            window = fit(context, room, measure, template.count)
            prompt, hinted = template.prompt(window.turns), template.prompt(add_hint(window.turns))
            rendered = _alike(template, prompt, answers)
            prompt_ids, hinted_ids = (template.prompt_ids(side, rendered[0]) for side in (prompt, hinted))
            answer_ids = [answer.ids for answer in rendered]
            excess = max(len(prompt_ids), len(hinted_ids)) + max(map(len, answer_ids)) - max_length
            if excess <= 0:
                return Layout(
                    window, prompt_ids, hinted_ids, answer_ids, prompt.rewritten or rendered[0].rewritten
                )
            room -= excess
        raise NoRoomError
    except UnrenderableError as error:
        raise DroppedError("the template cannot render it") from error
    except NoRoomError as error:
        raise DroppedError("too long") from error


def _alike(template: ChatTemplate, prompt: Prompt, answers: Sequence[Turn]) -> list[Answer]:
    """All in one form after one prompt, or DPO would learn the form."""
    for as_text in (False, True):
        rendered = [template.answer(turn, prompt, as_text=as_text) for turn in answers]
        if len({(answer.rewritten, answer.overhang) for answer in rendered}) == 1:
            return rendered
    raise UnrenderableError("the answers need different prompts")
