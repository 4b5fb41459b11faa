"""Turns batches of loaded items into vectors.

On the client, `choose` resolves `--features` to an `EncoderSpec`: plain data that the manifest
records, with a fingerprint of all that affects a vector. `fit` lets the encoder learn from a sample
if it must. Each worker then calls `load` with the spec, and `embed`. Start with `choice`, which
lists the built-in encoders and the modalities that each takes.

| Module | Encoders |
|---|---|
| `pretrained` | Hugging Face models: `sentences` and `images` on ONNX Runtime, else `pytorch` |
| `joint` | The text towers of SigLIP, CLIP and the like, whose image towers are `pretrained` |
| `distilled` | Static token vectors, fitted to a sentence model's vectors of a sample |
| `table` | Robust scaling of numbers (`scaling`) and one-hot categories |
| `word2vec` | Skip-gram word vectors, trained on the input |
| `given`, `onnx_file`, `objects` | The user's own vectors, ONNX file or Python object |

Except with a Python object or on a GPU (`accelerated`), a vector depends on its item alone, bit for
bit, whatever else is in the batch. A model's libraries are imported only when that model is used.
"""

from unsupervised_core.encoders.base import Embeddings
from unsupervised_core.encoders.choice import check_language, choose
from unsupervised_core.encoders.loading import (
    embed,
    fit,
    in_own_units,
    is_invertible,
    load,
    takes_device,
)

__all__ = [
    "Embeddings",
    "check_language",
    "choose",
    "embed",
    "fit",
    "in_own_units",
    "is_invertible",
    "load",
    "takes_device",
]
