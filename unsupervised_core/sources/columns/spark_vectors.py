"""Makes lists of numbers of Spark ML's vectors, which are structs: each row dense or sparse."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.limits import MAX_DIMS

_FIELDS = ["type", "size", "indices", "values"]
_SPARSE = 0  # the `type` of a row that lists only the numbers other than zero


def is_spark_vector(kind: pa.DataType) -> bool:
    if not (pa.types.is_struct(kind) and sorted(kind.names) == sorted(_FIELDS)):
        return False
    return pa.types.is_integer(kind["type"].type) and pa.types.is_nested(kind["values"].type)


def dense_bytes(array: pa.Array | pa.ChunkedArray) -> int:
    """What the sparse vectors in a column of any type grow to."""
    if pa.types.is_struct(array.type) and not is_spark_vector(array.type):
        return sum(map(dense_bytes, array.flatten()))
    size = _longest(array) if is_spark_vector(array.type) else 0
    return 8 * size * len(array) if size <= MAX_DIMS else 0


def _longest(array: pa.Array | pa.ChunkedArray) -> int:
    return pc.max(pc.struct_field(array, "size").cast(pa.int64())).as_py() or 0


def densified(array: pa.StructArray) -> pa.Array:
    """A row with an index outside its size becomes null. Vectors past the limit stay structs."""
    kind, size, indices, values = (pc.struct_field(array, name) for name in _FIELDS)
    is_sparse = pc.equal(kind, _SPARSE).fill_null(False)
    if not is_sparse.true_count or _longest(array) > MAX_DIMS:
        return array if is_sparse.true_count else values
    sizes = size.cast(pa.int64()).fill_null(0).to_numpy().clip(0)
    lists = pa.list_(pa.float64())
    indices, values = indices.cast(pa.list_(pa.int64())), values.cast(lists)
    agree = pc.equal(pc.list_value_length(indices), pc.list_value_length(values)).fill_null(False)
    is_sound = pc.and_(is_sparse, agree).to_numpy(zero_copy_only=False).copy()
    given = indices.filter(is_sound)
    rows = np.flatnonzero(is_sound)[pc.list_parent_indices(given).to_numpy()]
    positions = given.flatten().fill_null(-1).to_numpy()
    numbers = values.filter(is_sound).flatten().to_numpy(zero_copy_only=False)
    fits = (positions >= 0) & (positions < sizes[rows])
    is_sound[rows[~fits]] = False
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    flat = np.zeros(offsets[-1])
    flat[(offsets[rows] + positions)[fits]] = numbers[fits]
    dense = pa.ListArray.from_arrays(offsets.astype(np.int32), flat, mask=pa.array(~is_sound))
    return pc.if_else(is_sparse, dense, values)
