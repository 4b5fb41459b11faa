# TEMPORARY
# mypy: ignore-errors
from unsupervised_core.modalities import modality_of
from unsupervised_core.modalities.content import Contents, hash_rows  # noqa: F401
from unsupervised_core.sources.files.partitions import FilePartition
from unsupervised_core.sources.protocol import Partition


def of_rows(rows, file, layout):
    file = file if isinstance(file, Partition) else FilePartition.of(file)
    return modality_of(layout).parse(rows, file)
