"""A Python object with an `encode` method: the user's own, or a registered modality's default.

The object is never stored, so a later run must tell whether it has been given the same one. It goes
by the object's `fingerprint`, or else by its vectors for the modality's fixed probes and for a few
sampled items (the stored key `witnesses`). Probes alone would not do, since two objects that were
fitted to the user's data may agree on everything else. Items alone would not either, since they
change from night to night.
"""

from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np

from unsupervised_core.encoders.base import BatchEncoder, Embeddings, fingerprint
from unsupervised_core.errors import InputError, ModelError
from unsupervised_core.job.fields import encoder_name
from unsupervised_core.modalities import Modality, modality_of
from unsupervised_core.types import Encoder, EncoderSpec, Layout

BATCH_SIZE = 32  # unless the object has a `batch_size` of its own
SAMPLED_ITEMS = 16  # items whose vectors are remembered, to know the object by on a later night
_LOADING_SETTINGS = ("auto_contrast", "raw_text")


class ObjectEncoder(BatchEncoder):
    """Calls an object, and checks that its results follow the `Encoder` protocol."""

    def __init__(self, encoder: Encoder, dims: int | None = None) -> None:
        self._encoder, self._dims = encoder, dims
        wanted = getattr(encoder, "batch_size", None)
        self.batch_size = wanted if isinstance(wanted, int) and wanted > 0 else BATCH_SIZE

    def embed(self, batch: Sequence[Any]) -> Embeddings:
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
        return Embeddings(vectors)


def default_object(modality: Modality, spec: EncoderSpec) -> Encoder | None:
    """The modality's default encoder, if it is an object of the class that made this spec."""
    default = modality.default_encoder()
    return None if isinstance(default, str) or spec.name != encoder_name(default) else default


def describe(
    encoder: Encoder, layout: Layout, sample: Sequence[Any], previous: EncoderSpec | None
) -> EncoderSpec:
    name, modality = type(encoder).__qualname__, modality_of(layout)
    takes = getattr(encoder, "modalities", None)
    if isinstance(takes, list | tuple | set | frozenset) and modality.name not in takes:
        raise InputError(
            f"The {name} object takes the modalities {sorted(map(str, takes))}, and the input "
            f"holds {modality.plural}. Pass another encoder, or name the column to read."
        )
    fixed, loading = modality.probes(), modality.loading_settings(encoder)
    if previous and loading != {it: True for it in _LOADING_SETTINGS if previous.settings.get(it)}:
        previous = None
    # The images of a later night would have to be fetched, and no real encoder is blind to noise.
    if previous and modality.is_visual:
        identity, is_conclusive = _identity(encoder, previous.dims, fixed)
        if is_conclusive and previous.settings.get("identity") == fingerprint(identity):
            return previous
    checked = ObjectEncoder(encoder)
    dims = checked.encode(sample[:2] or fixed).shape[1]
    try:
        cloudpickle.dumps(encoder)  # after a first call, in which it may have loaded a model
    except Exception as error:
        raise InputError(
            f"The {name} object cannot be sent to the workers: {error}. Keep such parts out of "
            "its attributes, and load them in a cached function of an importable module."
        ) from None

    identity, is_conclusive = _identity(encoder, dims, fixed)
    sampled = {}
    if not getattr(encoder, "fingerprint", None):
        items = {_key(value): value for value in sample}
        sampled = {key: _digest(checked, items[key]) for key in sorted(items)[:SAMPLED_ITEMS]}
        if previous and previous.settings.get("identity") == fingerprint(identity):
            earlier = previous.settings["witnesses"]
            same = [_digest(checked, items[key]) == earlier[key] for key in earlier if key in items]
            if all(same) and (same or is_conclusive):
                return previous
    return EncoderSpec(
        name=encoder_name(encoder),
        description=f"a Python object of the class {name}",
        metric="euclidean" if modality.is_record else "cosine",
        fingerprint=fingerprint(identity, sampled, *loading),
        dims=dims,
        task_rows=modality.task_rows,
        settings={"family": "object", "identity": fingerprint(identity), "witnesses": sampled}
        | loading,
    )


def _identity(encoder: Encoder, dims: int | None, fixed: list[Any]) -> tuple[list[Any], bool]:
    """What is known of an object without the user's data, and whether that is more than a name."""
    identity: list[Any] = [type(encoder).__qualname__, dims]
    if declared := getattr(encoder, "fingerprint", None):
        return [*identity, str(declared() if callable(declared) else declared)], True
    try:
        digests = [_digest(ObjectEncoder(encoder, dims), value) for value in fixed]
        return [*identity, digests], bool(fixed)
    except ModelError:  # it knows only the user's data, so only those items can identify it
        return identity, False


def _digest(checked: ObjectEncoder, value: Any) -> str:
    return fingerprint(arrays={"vector": checked.encode([value])})


def _key(value: Any) -> str:
    if isinstance(value, str | dict):
        return fingerprint(value)
    return fingerprint(arrays={"value": np.asarray(value)})
