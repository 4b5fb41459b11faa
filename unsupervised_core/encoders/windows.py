"""A text past a model's length is embedded in consecutive windows, whose vectors are averaged."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unsupervised_core.encoders.base import Embedded, Reporting, unit_rows
from unsupervised_core.types import Floats

WINDOWS = 4  # Each costs as much as the first, and most texts name their subject early.
CHARACTERS_A_TOKEN = 64  # far above any real mean, so a huge text need not be tokenised whole


class Windowed(Reporting):
    """A text model of limited length. A spec without the setting `windows` reads only the first."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings

    @abstractmethod
    def split(self, text: str) -> list[tuple[Any, int]]:
        """Each window as the model takes it, with the number of the text's tokens in it."""

    @abstractmethod
    def embed_windows(self, windows: Sequence[Any]) -> Floats:
        """Return a row for each window, which depends on that window alone."""

    def is_long(self, text: str) -> bool:
        characters = self._settings["max_tokens"] * CHARACTERS_A_TOKEN
        return len(text) > characters or len(self.split(text)) > 1

    def embed(self, batch: Sequence[str]) -> Embedded:
        limit, most = self._settings["max_tokens"], self._settings.get("windows", 1)
        characters = most * limit * CHARACTERS_A_TOKEN
        texts, cut = [], 0
        for text in batch:
            windows = self.split(text[:characters])
            cut += len(windows) > most or len(text) > characters
            texts.append(windows[:most])
        rows = iter(self.embed_windows([window for windows in texts for window, _ in windows]))
        vectors = []
        for windows in texts:
            own = np.array([next(rows) for _ in windows], np.float32)
            if len(own) > 1:
                own = np.average(own, 0, [tokens for _, tokens in windows], keepdims=True)
                own = unit_rows(own) if self._settings["normalize"] else own
            vectors.append(own[0])
        remark = f"texts cut after {most} windows of {limit} tokens"
        return Embedded(np.array(vectors, np.float32), counts={remark: cut})
