import dask
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from unsupervised_core.engine.exchange import exchange


@settings(max_examples=15)
@given(st.integers(1, 40), st.data())
def test_each_row_reaches_its_output_in_input_order(outputs, data):
    targets = st.lists(st.integers(0, outputs - 1), max_size=20)
    parts = data.draw(st.lists(targets, min_size=1, max_size=20))
    schema = pa.schema({"to": pa.int64(), "origin": pa.string()})
    rows = [
        [{"to": to, "origin": f"{number}/{at}"} for at, to in enumerate(part)]
        for number, part in enumerate(parts)
    ]
    tables = [dask.delayed(pa.Table.from_pylist(part, schema)) for part in rows]

    results = dask.compute(*exchange(tables, outputs, by="to"), scheduler="sync")

    assert [result.to_pylist() for result in results] == [
        [row for part in rows for row in part if row["to"] == to] for to in range(outputs)
    ]
