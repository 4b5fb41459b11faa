# TEMPORARY
from unsupervised_core.modalities import modality_of
from unsupervised_core.modalities.image.matching import (  # noqa: F401
    SIGNATURE,
    ImageComparer,
    signature,
    unpack,
)


def Pictures(rows, layout):  # type: ignore[no-untyped-def]
    it = ImageComparer(rows, modality_of(layout))
    real = it.prefetch
    it.packed_rows = lambda: [0]
    it.prefetch = lambda rows, work: real(work)
    return it
