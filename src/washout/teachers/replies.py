"""Teachers' replies, kept outside any stage's output so that no change of parameters buys one twice."""

import hashlib
import json
import uuid
from pathlib import Path
from typing import Any

from washout.records.store import DamagedRecordError, Record, read_record, write_record


class _StoredReply(Record):
    text: str


class ReplyStore:
    """One file a request, so that runs side by side need no lock."""

    def __init__(self, root: Path) -> None:
        self._folder = root / ".washout" / "replies"

    def get(self, request: dict[str, Any]) -> str | None:
        try:
            return read_record(self._file(request), _StoredReply).text
        except (FileNotFoundError, DamagedRecordError):
            return None

    def put(self, request: dict[str, Any], text: str) -> None:
        file = self._file(request)
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(f".{uuid.uuid4().hex}.part")
        write_record(unfinished, _StoredReply(text=text))
        unfinished.replace(file)

    def _file(self, request: dict[str, Any]) -> Path:
        key = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
        return self._folder / key[:2] / f"{key}.json"
