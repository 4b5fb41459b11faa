"""A user's own object with an `encode` method."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np

from unsupervised_core.encoders import probes
from unsupervised_core.encoders.base import Embedded, Reporting, fingerprint
from unsupervised_core.errors import InputError, ModelError
from unsupervised_core.types import Encoder, EncoderSpec, Layout

WITNESSES = 16  # items whose vectors are remembered, to know the object by on a later night
_DECODINGS = ("auto_contrast", "raw_text")


class Checked(Reporting):
    """Holds an object to the encoder protocol."""

    batch_size = 32

    def __init__(self, encoder: Encoder, dims: int | None = None) -> None:
        self._encoder, self._dims = encoder, dims

    def embed(self, batch: Sequence[Any]) -> Embedded:
        who = f"{type(self._encoder).__qualname__}.encode"
        try:
            result = self._encoder.encode(list(batch))
        except Exception as error:
            raise ModelError(f"{who} raised {type(error).__name__}: {error}") from error
        try:
            with np.errstate(over="ignore"):
                vectors = np.asarray(result).astype(np.float32)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ModelError(
                f"{who} must return a dense array with equally many numbers for each item, "
                f"but its {type(result).__name__} is none ({error})."
            ) from None
        if self._dims is None and vectors.ndim == 2 and vectors.size:
            self._dims = vectors.shape[1]
        if vectors.shape != (len(batch), self._dims):
            raise ModelError(
                f"{who} returned the shape {vectors.shape} for {len(batch)} items. "
                f"It must return one row for each: ({len(batch)}, {self._dims or 'dims'})."
            )
        return Embedded(vectors)


def describe(
    encoder: Encoder, layout: Layout, sample: Sequence[Any], previous: EncoderSpec | None
) -> EncoderSpec:
    """Know the object by its `fingerprint` attribute, or else by what it returns.

    Fixed probes alone would not do, since two objects fitted to the user's data may agree on
    whatever is foreign to it. Items alone would not either, since they change by the night.
    """
    name, fixed = type(encoder).__qualname__, _probes(layout)
    decoding = _decoding(encoder, layout)
    if previous and decoding != {it: True for it in _DECODINGS if previous.settings.get(it)}:
        previous = None
    # The images of a later night would have to be fetched, and no real encoder is blind to noise.
    if previous and layout.kind == "image":
        identity, vouched = _identity(encoder, previous.dims, fixed)
        if vouched and previous.settings.get("identity") == fingerprint(identity):
            return previous
    checked = Checked(encoder)
    dims = checked.encode(sample[:2] or fixed).shape[1]
    try:
        cloudpickle.dumps(encoder)  # after a first call, in which it may have loaded a model
    except Exception as error:
        raise InputError(
            f"The {name} object cannot be sent to the workers: {error}. Keep such parts out of "
            "its attributes, and load them in a cached function of an importable module."
        ) from None

    identity, vouched = _identity(encoder, dims, fixed)
    witnesses = {}
    if not getattr(encoder, "fingerprint", None):
        items = {_key(value): value for value in sample}
        witnesses = {key: _answer(checked, items[key]) for key in sorted(items)[:WITNESSES]}
        if previous and previous.settings.get("identity") == fingerprint(identity):
            earlier = previous.settings["witnesses"]
            same = [_answer(checked, items[key]) == earlier[key] for key in earlier if key in items]
            if all(same) and (same or vouched):
                return previous
    return EncoderSpec(
        name=f"<{name} object>",
        description=f"a Python object of the class {name}",
        metric="cosine" if layout.kind in ("text", "image") else "euclidean",
        fingerprint=fingerprint(identity, witnesses, *decoding),
        dims=dims,
        task_rows={"image": 64, "text": 512}.get(layout.kind, 8192),
        settings={"family": "object", "identity": fingerprint(identity), "witnesses": witnesses}
        | decoding,
    )


def _decoding(encoder: Encoder, layout: Layout) -> dict[str, bool]:
    """The settings that say in which form the object gets its items."""
    if layout.kind == "text" and getattr(encoder, "raw_text", False):
        return {"raw_text": True}
    if layout.kind != "image":
        return {}
    from unsupervised_core.encoders.pictures import AUTO_CONTRAST

    return AUTO_CONTRAST


def _identity(encoder: Encoder, dims: int | None, fixed: list[Any]) -> tuple[list[Any], bool]:
    """What is known of an object without the user's data, and whether that is more than a name."""
    identity: list[Any] = [type(encoder).__qualname__, dims]
    if declared := getattr(encoder, "fingerprint", None):
        return [*identity, str(declared() if callable(declared) else declared)], True
    try:
        return [*identity, [_answer(Checked(encoder, dims), value) for value in fixed]], True
    except ModelError:  # it knows only the user's data, so only witnesses can vouch for it
        return identity, False


def _answer(checked: Checked, value: Any) -> str:
    return fingerprint(arrays={"vector": checked.encode([value])})


def _probes(layout: Layout) -> list[Any]:
    if layout.kind == "vector":
        return [np.cos(np.arange(layout.dims or 1, dtype=np.float32))]
    if layout.kind == "table":
        cells = enumerate(layout.columns, 1)
        return [{c.name: "a" if c.role == "category" else float(place) for place, c in cells}]
    return probes.of(layout.kind)


def _key(value: Any) -> str:
    if isinstance(value, str | dict):
        return fingerprint(value)
    return fingerprint(arrays={"value": np.asarray(value)})
