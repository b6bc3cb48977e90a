"""A Hugging Face model on this machine as a teacher."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from washout.models.source import ModelSource
from washout.models.tokenizer import stop_tokens
from washout.records.traces import Turn
from washout.teachers.base import Question, Reply
from washout.teachers.replies import ReplyStore


class LocalTeacher:
    """Greedy, so a stored reply is the reply. The model loads only for a question never asked before."""

    def __init__(
        self,
        source: ModelSource,
        tokenizer: Any,
        encode: Callable[[Sequence[Turn]], list[int]],
        store: ReplyStore,
        max_new_tokens: int,
    ) -> None:
        self.name = source.name
        self._source = source
        self._tokenizer = tokenizer
        self._encode = encode
        self._store = store
        self._max_new_tokens = max_new_tokens

    def answer(self, question: Question) -> Reply:
        prompt = self._encode(question.context)
        if len(prompt) + self._max_new_tokens > (self._source.context_length or float("inf")):
            return Reply(None, "too long for the teacher")
        request = {"model": self._identity, "prompt": prompt, "max_new_tokens": self._max_new_tokens}
        text = self._store.get(request)
        if text is None:
            text = self._generate(prompt)
            self._store.put(request, text)
        return Reply(Turn("assistant", text)) if text else Reply(None, "empty answer")

    def _generate(self, prompt: list[int]) -> str:
        from washout.models.sampling import sample

        stop = stop_tokens(self._tokenizer, self._model)
        (ids,) = sample(self._model, [prompt], max_new_tokens=self._max_new_tokens, stop=stop, temperature=0)
        return str(self._tokenizer.decode(ids, skip_special_tokens=True)).strip()

    @cached_property
    def _model(self) -> Any:
        from washout.models.loading import load_model

        return load_model(self._source)

    @cached_property
    def _identity(self) -> str:
        """By content: a folder may be trained further, or moved."""
        digests = []
        for path in self._source.local_files():
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return self._source.commit or "".join(digests)
