"""Embeds words beside a store's items: search queries, class names and a vocabulary.

A text encoder takes them like items. A joint model has a text tower for them.
"""

import re
from collections.abc import Sequence

from unsupervised_core import encoders
from unsupervised_core.errors import InputError
from unsupervised_core.modalities import modality_of
from unsupervised_core.store.manifest import Features
from unsupervised_core.types import Floats

# Joint models learn from captions, so a name reads best in a sentence (Radford et al., 2021).
_CAPTION = "a photo of a {}."
_WORD_BREAK = re.compile(r"_+|(?<=\w[a-z])(?=[A-Z][a-z])")  # in snake_case and in CamelCase


def is_joint(features: Features) -> bool:
    return "text_tower" in features.encoder.settings


def check_takes_words(features: Features, option: str) -> None:
    """Refuse an option that compares words with the features, if those allow no such thing."""
    modality = modality_of(features.layout)
    if is_joint(features) and features.reduction:
        raise InputError(
            f"{option} cannot be compared with a code that was learned from {modality.plural} "
            "alone. Run again without --reduce, which embeds nothing again."
        )
    if not (is_joint(features) or modality.query_option == "text"):
        remedy = " Run again with --features siglip." * modality.is_visual
        raise InputError(
            f"{option} needs features that understand words, and this store holds "
            f"{modality.plural} as {features.encoder.description}.{remedy}"
        )


def as_phrase(features: Features, name: str) -> str:
    """The text that stands for a name such as `card_arrival`."""
    words = _WORD_BREAK.sub(" ", name).strip() or name
    return _CAPTION.format(words) if is_joint(features) else words


def embed_in_text_tower(features: Features, texts: Sequence[str]) -> Floats:
    from unsupervised_core.encoders.joint import text_tower

    return encoders.embed(encoders.load(text_tower(features.encoder)), texts).vectors
