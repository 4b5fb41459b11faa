"""A batch in, vectors out.

`choose` settles an encoder on the client, `fit` lets it learn from the data if it must, and each
worker calls `load` and `embed`. A model's libraries are imported when that model is used.
"""

from unsupervised_core.encoders.base import Embedded
from unsupervised_core.encoders.choice import check_language, choose
from unsupervised_core.encoders.running import (
    embed,
    fit,
    in_own_units,
    is_invertible,
    load,
    needs_fit,
    read_further,
    word_vectors,
)

__all__ = [
    "Embedded",
    "check_language",
    "choose",
    "embed",
    "fit",
    "in_own_units",
    "is_invertible",
    "load",
    "needs_fit",
    "read_further",
    "word_vectors",
]
