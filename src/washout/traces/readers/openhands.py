"""OpenHands events, classic or SDK: a list of them, or records that each hold such a list."""

from collections.abc import Iterable, Iterator
from typing import Any

from washout.records.traces import Trace, Turn
from washout.traces.readers import fields, openai_chat

ONE_SESSION = False

_LIST_KEYS = ("history", "events", "trajectory")
_NOT_CALLS = ("message", "system", "recall", "change_agent_state", "condensation", "null")
_NOT_RESULTS = ("agent_state_changed", "recall", "condense", "null")
# What surrounds the arguments in the oldest files, where an event's fields are flat.
_ENVELOPE = {"action", "id", "timestamp", "source", "message", "cause", "timeout", "tool_call_metadata"}
_BOOKKEEPING = {"thought", "kind", "is_confirmed", "confirmation_state", "keep_prompt", "kernel_init_code"}

Event = dict[str, Any]


def detect(row: Any) -> bool:
    return _is_event(row) or bool(_events_in(row))


def read(rows: Iterable[Any]) -> Iterator[Trace]:
    loose = _Run()
    for row in rows:
        if _is_event(row):
            loose.add(row)
        elif events := _events_in(row):
            run = _Run()
            for event in events:
                run.add(event)
            yield from run.traces()
    yield from loose.traces()


def _is_event(value: Any) -> bool:
    if not isinstance(value, dict) or "role" in value:
        return False
    if fields.string(value.get("kind")).endswith(("Event", "UserRejectObservation", "Condensation")):
        return True
    return isinstance(value.get("action"), str) != isinstance(value.get("observation"), str)


def _events_in(row: Any) -> list[Event]:
    for candidate in map(row.get, _LIST_KEYS) if isinstance(row, dict) else [row]:
        if isinstance(candidate, list):
            # Early evaluation runs store (action, observation) pairs.
            flat = (event for item in candidate for event in (item if isinstance(item, list) else [item]))
            if events := list(filter(_is_event, flat)):
                return events
    return []


class _Run:
    def __init__(self) -> None:
        self._finished: list[Trace] = []
        self._turns: list[Turn] = []
        self._event_ids: list[Any] = []
        self._inherited = 0
        self._tools: list[dict[str, Any]] = []
        self._seen: set[tuple[str, str, str]] = set()
        self._response = ""

    def traces(self) -> list[Trace]:
        own = self._turns if len(self._turns) > self._inherited else []
        return [*self._finished, Trace(turns=own, inherited=self._inherited, tools=self._tools)]

    def add(self, event: Event) -> None:
        kind = fields.string(event.get("kind")) or fields.string(event.get("action"))
        key = (fields.identifier(event.get("id")), fields.string(event.get("timestamp")), kind)
        if key in self._seen:
            return
        if key[0] and key[1]:
            self._seen.add(key)
        if fields.string(event.get("kind")):
            turn = self._sdk_turn(event, kind)
        else:
            turn = self._classic_action(event, kind) if kind else _classic_observation(event)
        if turn:
            self._turns.append(turn)
            self._event_ids.append(event.get("id"))

    def _sdk_turn(self, event: Event, kind: str) -> Turn | None:
        call_id = fields.identifier(event.get("tool_call_id"))
        match kind:
            case "SystemPromptEvent":
                self._tools = fields.shallow(fields.mappings(event.get("tools")))
                return Turn("system", fields.text(event.get("system_prompt")))
            case "MessageEvent":
                message = fields.mapping(event.get("llm_message"))
                said = fields.text(message.get("content"))
                if message.get("role") == "assistant":
                    return Turn("assistant", said, openai_chat.reasoning_of(message))
                return Turn("user", said, injected=event.get("source") == "environment")
            case "ActionEvent":
                sent = fields.mapping(event.get("tool_call"))
                arguments = fields.mapping(sent.get("function", sent)).get("arguments")
                call = fields.call(
                    event.get("tool_name"), arguments or _arguments(event.get("action")), call_id
                )
                turn = Turn(
                    "assistant", fields.text(event.get("thought")), openai_chat.reasoning_of(event), [call]
                )
                return self._unless_merged(turn, event.get("llm_response_id"))
            case "ObservationEvent":
                seen = fields.mapping(event.get("observation"))
                code = fields.integer(seen.get("exit_code"))
                content = fields.output(seen.get("content") or seen.get("output") or seen.get("error"))
                failed = seen.get("is_error") is True or bool(code)
                return Turn("tool", content, call_id=call_id, is_error=failed, exit_code=code)
            case "AgentErrorEvent":
                return Turn("tool", fields.output(event.get("error")), call_id=call_id, is_error=True)
            case "UserRejectObservation":
                return Turn("tool", fields.text(event.get("rejection_reason")), call_id=call_id, refused=True)
            case "Condensation":
                self._condense(event)
        return None

    def _classic_action(self, event: Event, action: str) -> Turn | None:
        flat = {key: value for key, value in event.items() if key not in _ENVELOPE}
        args = event["args"] if isinstance(event.get("args"), dict) else flat
        if action not in _NOT_CALLS:
            call = fields.call(action, _arguments(args), event.get("id"))
            reply = fields.mapping(fields.mapping(event.get("tool_call_metadata")).get("model_response"))
            turn = Turn("assistant", fields.string(args.get("thought")), calls=[call])
            return self._unless_merged(turn, reply.get("id"))
        said = fields.text(args.get("content")) or fields.string(event.get("message"))
        if action == "system":
            self._tools = fields.shallow(fields.mappings(args.get("tools")))
            return Turn("system", said)
        if action == "message":
            # Without a `source`, the user speaks first, and again whenever the agent waited for them.
            last = self._turns[-1] if self._turns else None
            agents_turn = (
                last is not None and last.role != "system" and (last.role != "assistant" or last.calls)
            )
            source = event.get("source") or ("agent" if agents_turn else "user")
            return Turn("assistant" if source == "agent" else "user", said)
        if action == "condensation":
            self._condense(args)
        return None

    def _unless_merged(self, turn: Turn, response: Any) -> Turn | None:
        """Parallel calls are separate events of one model response, and results may lie between them."""
        previous, self._response = self._response, fields.string(response)
        own = self._turns[self._inherited :] if previous and previous == self._response else []
        reply = next((earlier for earlier in reversed(own) if earlier.role != "tool"), None)
        if reply is None or not reply.calls or turn.content not in reply.content:
            return turn
        reply.calls += turn.calls
        return None

    def _condense(self, event: Event) -> None:
        """From here on the model saw a summary in place of the forgotten events."""
        listed = event.get("forgotten_event_ids")
        forgotten = set(map(fields.identifier, listed)) if isinstance(listed, list) else set()
        first, last = (fields.integer(event.get(f"forgotten_events_{end}_id")) for end in ("start", "end"))
        span = range(0) if first is None or last is None else range(first, last + 1)
        summary = fields.string(event.get("summary"))
        self._finished = self.traces()
        kept: list[tuple[Turn, Any]] = []
        for turn, event_id in zip(self._turns, self._event_ids, strict=True):
            if fields.identifier(event_id) not in forgotten and not (
                type(event_id) is int and event_id in span
            ):
                kept.append((turn, event_id))
            elif summary:
                kept.append((Turn("user", summary, injected=True), event_id))
                summary = ""
        self._turns, self._event_ids = [turn for turn, _ in kept], [event_id for _, event_id in kept]
        self._inherited = len(kept)


def _arguments(args: Any) -> dict[str, Any]:
    return {
        key: value
        for key, value in fields.mapping(args).items()
        if key not in _BOOKKEEPING and value is not None
    }


def _classic_observation(event: Event) -> Turn | None:
    kind = event.get("observation")
    if kind in _NOT_RESULTS:
        return None
    extras = fields.mapping(event.get("extras"))
    places = (event, extras, fields.mapping(extras.get("metadata")))
    codes = [code for place in places if (code := fields.integer(place.get("exit_code"))) is not None]
    return Turn(
        "tool",
        fields.output(event.get("content")),
        call_id=fields.identifier(event.get("cause")),
        is_error=kind == "error" or any(codes),
        exit_code=max(codes, key=abs, default=None),
        refused=kind == "user_rejected",
    )
