"""What a stage reads from outside the study's outputs: the user's files, hub datasets and models."""

import functools
from pathlib import Path
from typing import Any

from washout.data import NEUTRAL_TEXT, TRAIT_STATEMENTS
from washout.errors import InputError
from washout.models.source import ModelSource, resolve_model
from washout.params.base import EMBEDDED
from washout.params.study import ARITHMETIC
from washout.pipeline.manifest import FileHashes
from washout.pipeline.stages import Stage
from washout.tables import hub_revision, is_hub_name, table_file
from washout.traces.files import hub_names, trace_files
from washout.traces.hints import layer_files

_MODEL_KEYS = {"parent": "model.parent", "altered": "model.altered", "judge": "collate.judge"}
_hub_revision = functools.cache(hub_revision)


class Sources:
    """Looking a source up also checks it, so bad input shows before any stage runs."""

    def __init__(self, root: Path, hashes: FileHashes) -> None:
        self._root, self._hashes = root, hashes
        self._fingerprints: dict[Stage, Any] = {}

    def models(self, stage: Stage) -> dict[str, ModelSource]:
        models = {
            role: resolve_model(name, self._root, _MODEL_KEYS[role], whole=role != "altered")
            for role, name in stage.models.items()
        }
        if "parent" in models and models["parent"].is_adapter:
            raise InputError(
                f"model.parent: '{stage.models['parent']}' is an adapter. Name its base model here, and the "
                "adapter as model.altered."
            )
        return models

    def fingerprint(self, stage: Stage) -> Any:
        """Fixed at first sight, so that a log which grows during a study does not outdate it midway."""
        if stage not in self._fingerprints:
            models = {
                role: source.commit or {file.name: self._hash(file) for file in source.local_files()}
                for role, source in self.models(stage).items()
            }
            data = {key: self._data(key, list(entries)) for key, entries in stage.data.items()}
            neutral = self._hash(NEUTRAL_TEXT) if stage.kind == "train" else None
            self._fingerprints[stage] = [models, data, neutral]
        return self._fingerprints[stage]

    def _data(self, key: str, entries: list[str]) -> list[str]:
        remote = hub_names(entries, self._root) if key == "traces.paths" else []
        if key not in ("traces.paths", "collate.hint_layers"):
            remote = [entry for entry in entries if is_hub_name(entry, self._root)]
        files = local_files(key, entries, self._root)
        return [*map(self._hash, files), *(_hub_revision(name, key) for name in remote)]

    def _hash(self, file: Path) -> str:
        try:
            return self._hashes(file)
        except OSError as error:
            raise InputError(
                f"{file} cannot be read: {error.strerror}. Mend that, or leave it out."
            ) from error


def local_files(key: str, entries: list[str], root: Path) -> list[Path]:
    if key == "traces.paths":
        return trace_files(entries, root)
    if key == "collate.hint_layers":
        return layer_files(entries, root)
    built_in = {ARITHMETIC: []} if key.startswith("task.") else {EMBEDDED: [TRAIT_STATEMENTS]}
    local = [entry for entry in entries if not is_hub_name(entry, root)]
    return [
        file
        for entry in local
        for file in (built_in[entry] if entry in built_in else [table_file(entry, root, key)])
    ]
