"""Turning pydantic's complaints into messages that name the file, the line, the key and the cure."""

import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML

from washout.errors import InputError, nearest
from washout.params.study import StudyParams
from washout.params.train import TrainParams


@dataclass(frozen=True)
class Origin:
    """Where the parameters came from."""

    file: str
    text: str
    overridden: Sequence[str] = field(default_factory=tuple)

    def error(self, key: Sequence[Any], problem: str) -> InputError:
        return InputError(f"{self.place(key)}: {problem}")

    def place(self, key: Sequence[Any]) -> str:
        dotted = ".".join(map(str, key)) + "."
        if any(dotted.startswith(f"{name}.") or name.startswith(dotted) for name in self.overridden):
            return "--set"
        node, line = YAML().load(self.text), None
        for part in key:
            if not isinstance(node, dict) or part not in node:
                break
            marks = getattr(node, "lc", None)
            line = marks.data[part][0] + 1 if marks and marks.data and part in marks.data else line
            node = node[part]
        return f"{self.file}, line {line}" if line else self.file


def explain(error: ValidationError, origin: Origin, prefix: Sequence[str] = ()) -> InputError:
    problem = error.errors()[0]
    key = [*prefix, *problem["loc"]]
    dotted = ".".join(map(str, key))
    if problem["type"] == "extra_forbidden":
        return origin.error(key, f"unknown key '{dotted}'. Did you mean '{_nearest_key(key)}'?")
    if key[-1] == "[key]":
        return origin.error(key[:-1], f"the name {key[-2]!r} must be a letter, then letters, digits, _ or -.")
    if problem["type"] == "value_error":
        return origin.error(key, f"{dotted}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}.")
    if problem["type"] == "missing":
        return origin.error(key, f"{dotted} is missing. Add it.")
    wanted = "should be a block of keys" if problem["type"] == "model_type" else problem["msg"]
    return origin.error(key, f"{dotted} {wanted.removeprefix('Input ')}, not {problem['input']!r}.")


def _nearest_key(key: Sequence[Any]) -> str | None:
    arm = str(key[1]) if key[0] == "arms" else "A1"
    index = next((part for part in key if isinstance(part, int)), 0)
    valid = list(_keys(StudyParams, "", arm, index))
    valid += _keys(TrainParams, f"arms.{arm}.train.", arm, index) if key[0] == "arms" else []
    dotted = ".".join(map(str, key))
    # A key that is spelt right but stands in the wrong block beats any look-alike.
    misplaced = [name for name in valid if name.rpartition(".")[2] == key[-1]]
    siblings = [name for name in valid if name.rpartition(".")[0] == dotted.rpartition(".")[0]]
    return nearest(dotted, misplaced or siblings or valid)


def _keys(block: type[BaseModel], prefix: str, arm: str, index: int) -> Iterator[str]:
    for name, info in block.model_fields.items():
        yield prefix + name
        containers: dict[Any, str] = {dict: f"{arm}.", list: f"{index}."}
        step = containers.get(typing.get_origin(info.annotation), "")
        for inner in _blocks_in(info.annotation):
            yield from _keys(inner, f"{prefix}{name}.{step}", arm, index)


def _blocks_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _blocks_in(argument)
