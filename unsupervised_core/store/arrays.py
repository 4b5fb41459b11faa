"""Models as safetensors files, so that reading one never runs code."""

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from unsupervised_core.errors import StoreError
from unsupervised_core.store.files import Files
from unsupervised_core.types import Arrays, StoredFile


def write_arrays(files: Files, path: str, arrays: Arrays) -> StoredFile:
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    return files.write_bytes(path, safetensors.numpy.save(contiguous))


def read_arrays(files: Files, file: StoredFile) -> Arrays:
    try:
        return safetensors.numpy.load(files.read_bytes(file.path))
    except SafetensorError as error:
        raise StoreError(
            f"The store's file {files.url(file.path)} is damaged. Restore it from a backup."
        ) from error
