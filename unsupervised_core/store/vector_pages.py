"""Copy vectors straight out of a local Parquet file's pages, about three times as fast as Arrow.

Arrow decodes a repetition and a definition level for every number of a list. A store's vectors have
one length and no nulls, and a row group's are one uncompressed page, which ends with the floats.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

COLUMN = "vector"
_I32_FIELD = 0x15  # in Thrift's compact protocol, starts the next field if that is an integer


def read_vectors(
    source: pa.NativeFile, file: pq.ParquetFile, groups: Sequence[int]
) -> pa.FixedSizeListArray | None:
    """The column `vector` of these row groups. None leaves another layout, or damage, to Arrow."""
    kind, metadata = file.schema_arrow.field(COLUMN).type, file.metadata
    if not (pa.types.is_fixed_size_list(kind) and kind.value_type == pa.float32()):
        return None
    paths = [file.schema.column(at).path for at in range(metadata.num_columns)]
    column = [path.partition(".")[0] for path in paths].index(COLUMN)
    chunks = [metadata.row_group(group).column(column) for group in groups]
    values, filled = np.empty(sum(chunk.num_values for chunk in chunks), "<f4"), 0
    for chunk in chunks:
        if chunk.compression != "UNCOMPRESSED" or not {*chunk.encodings} <= {"PLAIN", "RLE"}:
            return None
        data = source.read_at(chunk.total_compressed_size, chunk.data_page_offset)
        if not _is_one_intact_page(data):
            return None
        count = chunk.num_values
        values[filled : filled + count] = np.frombuffer(data, "<f4", count, len(data) - 4 * count)
        filled += count
    return pa.FixedSizeListArray.from_arrays(pa.array(values), type=kind)


def _is_one_intact_page(chunk: bytes) -> bool:
    """Whether the checksum in the first page's header is that of the column chunk's last bytes."""
    fields: list[int] = []  # the page's type, its two sizes and its checksum, as zigzag varints
    header = iter(chunk[:32])
    while len(fields) < 4 and next(header, None) == _I32_FIELD:
        number = 0
        for place, byte in enumerate(header):
            number |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                break
        fields.append(number >> 1 ^ -(number & 1))
    if len(fields) < 4 or not len(chunk) // 2 < fields[2] < len(chunk):
        return False
    return crc32(memoryview(chunk)[-fields[2] :]) == fields[3] & 0xFFFFFFFF
