"""Models as safetensors files, so that reading one never runs code."""

import numpy as np
import safetensors.numpy

from unsupervised_core.store import seals
from unsupervised_core.store.files import Files
from unsupervised_core.types import Arrays, StoredFile


def write_arrays(files: Files, path: str, arrays: Arrays) -> StoredFile:
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    return files.write_sealed(path, bytearray(safetensors.numpy.save(contiguous, seals.METADATA)))


def read_arrays(files: Files, file: StoredFile) -> Arrays:
    return safetensors.numpy.load(files.read_sealed(file.path))
