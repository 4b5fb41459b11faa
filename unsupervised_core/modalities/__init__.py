"""Everything that differs between texts, images, table rows and vectors.

A `Modality` answers the questions that the pipeline has about one kind of item, so that no stage
needs to know which kind it is working on. An item passes through three forms:

1. The *cells* of an input row, or the bytes of a file, as a source delivers them.
2. Its *content*: the normalised Arrow value that is hashed and stored. `Modality.parse` makes it.
3. Its *loaded value*: the string, Pillow image, dict or array that an encoder takes.
   `Modality.load` makes it from the content.

Start with `base`, which has the protocol and its defaults, and `matching`, which has the part that
confirms duplicates. `registry` finds the modality of a store, and `items` turns a source's rows
into batches of items. The built-in modalities are `text`, `image`, `table` and `vector`.
"""

from unsupervised_core.modalities.base import Modality, Unreadable
from unsupervised_core.modalities.matching import Matcher, PairTest
from unsupervised_core.modalities.registry import modality_of, plugins, register_modality
from unsupervised_core.modalities.traits import Trait

__all__ = [
    "Matcher",
    "Modality",
    "PairTest",
    "Trait",
    "Unreadable",
    "modality_of",
    "plugins",
    "register_modality",
]
