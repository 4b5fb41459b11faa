# TEMPORARY
import pyarrow as pa

from unsupervised_core.modalities import modality_of
from unsupervised_core.types import Layout


def previews(content: pa.Table, layout: Layout) -> list[str]:
    return modality_of(layout).previews(content)
