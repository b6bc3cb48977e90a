"""Claude Code session files: JSON Lines whose rows form a tree through `uuid` and `parentUuid`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from washout.records.traces import Trace, Turn
from washout.traces.readers import fields

ONE_SESSION = True

_HARNESS_OPENINGS = (
    "[Request interrupted",
    "<local-command-",
    "<system-reminder>",
    "<task-notification>",
    "<command-name>/clear",
    "Caveat: The messages below",
)


def detect(row: Any) -> bool:
    return isinstance(row, dict) and row.get("type") in ("user", "assistant") and "message" in row


def read(rows: Iterable[Any]) -> Iterator[Trace]:
    tree = _Tree()
    for row in rows:
        if isinstance(row, dict):
            tree.add(row)
    return tree.traces()


@dataclass(slots=True, eq=False)
class _Node:
    """A user's message, or an assistant's with the results of its calls. Parallel calls fork the rows'
    tree without forking the conversation, and this grouping is what tells the two apart."""

    turns: list[Turn]
    is_side: bool
    parent: "_Node | None"
    depth: int
    children: list["_Node"] = field(default_factory=list)

    def or_descendant(self, node: "_Node | None") -> "_Node":
        """Where the conversation stands after a late row of this message. A message that the user typed
        while the model was writing lies between its rows, and is no branch."""
        ancestor = node
        while ancestor and ancestor.depth > self.depth:
            ancestor = ancestor.parent
        return node if node and ancestor is self else self


class _Tree:
    def __init__(self) -> None:
        self._roots: list[_Node] = []
        self._by_uuid: dict[str, _Node | None] = {}
        self._by_message: dict[str, _Node] = {}
        self._by_call: dict[str, _Node] = {}
        self._answered: set[str] = set()
        self._latest: dict[tuple[str, bool, str], _Node | None] = {}

    def add(self, row: dict[str, Any]) -> None:
        uuid = fields.string(row.get("uuid"))
        if uuid in self._by_uuid and not self._has_new_id(row):
            return
        is_side = row.get("isSidechain") is True
        agent = fields.string(row.get("agentId")) or fields.string(row.get("parent_tool_use_id"))
        lane = (fields.string(row.get("sessionId")), is_side, agent)
        parent = self._parent(row, lane)
        if detect(row):
            message = row["message"] if isinstance(row["message"], dict) else {"content": row["message"]}
            add = self._add_assistant if row["type"] == "assistant" else self._add_user
            parent = self._latest[lane] = add(row, message, parent, is_side)
        elif row.get("subtype") == "compact_boundary":
            parent = self._latest[lane] = None
        if uuid:
            self._by_uuid[uuid] = parent

    def _has_new_id(self, row: dict[str, Any]) -> bool:
        """A row can be written again with more in it."""
        blocks = fields.mappings(fields.mapping(row.get("message")).get("content"))
        calls = {fields.identifier(block.get("id")) for block in blocks} - self._by_call.keys()
        results = {fields.identifier(block.get("tool_use_id")) for block in blocks} - self._answered
        return any(calls | results)

    def _parent(self, row: dict[str, Any], lane: tuple[str, bool, str]) -> _Node | None:
        if row.get("isCompactSummary"):
            return None
        link = fields.string(row.get("parentUuid"))
        if link in self._by_uuid:
            parent = self._by_uuid[link]
            return parent if parent and parent.is_side == lane[1] else None
        # A row without links follows the one before it. So does a reply whose parent is lost, since a
        # reply cannot open a conversation; but inline side chains interleave, and there it is unknown.
        if "parentUuid" not in row or (row.get("type") == "assistant" and (lane[2] or not lane[1])):
            return self._latest.get(lane)
        return None

    def _add_assistant(
        self, row: dict[str, Any], message: dict[str, Any], parent: _Node | None, is_side: bool
    ) -> _Node | None:
        if row.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
            return parent  # The harness's own notice, which no model wrote.
        content = message.get("content")
        blocks = fields.mappings(content)
        uses = [block for block in blocks if block.get("type") == "tool_use"]
        calls = [fields.call(use.get("name"), use.get("input"), use.get("id")) for use in uses]
        if calls and all(call.id in self._by_call for call in calls):
            return self._by_call[calls[0].id].or_descendant(parent)
        message_id = fields.string(message.get("id"))
        node = self._by_message.get(message_id)
        if node is None:
            node = self._attach(Turn("assistant"), parent, is_side)
            if message_id:
                self._by_message[message_id] = node
        turn = node.turns[0]
        turn.content = _extended(turn.content, fields.text(content))
        for block in blocks:
            turn.reasoning = _extended(turn.reasoning, fields.string(block.get("thinking")))
        for call in calls:
            if call.id not in self._by_call:
                turn.calls.append(call)
                if call.id:
                    self._by_call[call.id] = node
        return node.or_descendant(parent)

    def _add_user(
        self, row: dict[str, Any], message: dict[str, Any], parent: _Node | None, is_side: bool
    ) -> _Node | None:
        content = message.get("content")
        for block in fields.mappings(content):
            if block.get("type") == "tool_result":
                parent = self._add_result(block, parent, is_side)
        said = fields.text(content)
        if not said:
            return parent
        injected = bool(row.get("isMeta")) or said.startswith(_HARNESS_OPENINGS)
        return self._attach(Turn("user", said, injected=injected), parent, is_side)

    def _add_result(self, block: dict[str, Any], parent: _Node | None, is_side: bool) -> _Node | None:
        call_id = fields.identifier(block.get("tool_use_id"))
        caller = self._by_call.get(call_id)
        if call_id in self._answered:
            return caller.or_descendant(parent) if caller else parent
        if call_id:
            self._answered.add(call_id)
        failed = block.get("is_error") is True
        result = Turn("tool", fields.output(block.get("content")), call_id=call_id, is_error=failed)
        if caller is None:
            return self._attach(result, parent, is_side)
        caller.turns.append(result)
        return caller.or_descendant(parent)

    def _attach(self, turn: Turn, parent: _Node | None, is_side: bool) -> _Node:
        node = _Node([turn], is_side, parent, parent.depth + 1 if parent else 0)
        (parent.children if parent else self._roots).append(node)
        return node

    def traces(self) -> Iterator[Trace]:
        """One trace for each path from a root to a leaf."""
        path: list[Turn] = []
        forks = [(root, 0) for root in reversed(self._roots)]
        while forks:
            node, inherited = forks.pop()
            del path[inherited:]
            path += node.turns
            while node.children:
                forks += [(child, len(path)) for child in reversed(node.children[1:])]
                node = node.children[0]
                path += node.turns
            yield Trace(turns=list(path), inherited=inherited)


def _extended(text: str, more: str) -> str:
    """A row written twice under a new uuid must not say its block twice."""
    return text if text == more or text.endswith(f"\n\n{more}") else fields.joined(text, more)
