"""Which lists of numbers are the items, however they were printed."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pyarrow import array

from tests.samples import texts, write_csv, write_pictures
from unsupervised_core.errors import InputError
from unsupervised_core.sources.columns import vectors

ROWS = 12
X = np.random.default_rng(0).integers(-999, 999, (ROWS, 40)).astype(np.float32) / 16


def as_tensor(row, tail=""):
    return "tensor(" + np.array2string(row, separator=", ") + tail + ")"


PRINTERS = {
    "str": str,
    "repr": repr,
    "list of scalars": lambda row: str(list(row)),
    "tuple of scalars": lambda row: str(tuple(row.astype(np.float64))),
    "batch of one": lambda row: repr(row[None]),
    "list of one array": lambda row: str([row]),
    "tensor": as_tensor,
    "tensor on a GPU": lambda row: as_tensor(row, ", device='cuda:0',\n grad_fn=<DivBackward0>"),
    "list of tensors": lambda row: "[" + ", ".join(f"tensor({it})" for it in row) + "]",
    "TensorFlow": lambda row: f"tf.Tensor(\n{row}, shape=({len(row)},), dtype=float32)",
}


@pytest.mark.parametrize("printer", PRINTERS)
@pytest.mark.parametrize("others", [{}, {"text": texts(range(ROWS))}], ids=["alone", "by a text"])
def test_printed_vectors_are_read_as_vectors(read, tmp_path, printer, others):
    got = read(write_csv(tmp_path / "a.csv", output=map(PRINTERS[printer], X), **others))
    assert got.layout.kind == "vector"
    np.testing.assert_array_equal(got.load(), X)


@given(
    arrays(np.float32, st.integers(2, 30), elements=st.floats(-(2**40), 2**40, width=32)),
    st.sampled_from(list(PRINTERS)),
    st.sampled_from([False, "1.13", "1.25"]),
)
def test_any_vector_survives_the_printing_of_any_numpy_version(row, printer, version):
    with np.printoptions(legacy=version):
        matrix, faults = vectors.parse(array([PRINTERS[printer](row)]), len(row))
    assert not faults
    np.testing.assert_allclose(matrix[0], row, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "printer", [str, repr, as_tensor, lambda it: f"{it.tolist()}"[:47] + "..."]
)
@pytest.mark.parametrize("others", [{}, {"text": texts(range(ROWS))}], ids=["alone", "by a text"])
def test_vectors_printed_with_an_ellipsis_are_refused_by_name(read, tmp_path, printer, others):
    file = write_csv(tmp_path / "a.csv", output=map(printer, np.tile(X, 30)), **others)
    with pytest.raises(InputError, match=r'"output" holds vectors that were printed with "\.\.\."'):
        read(file)


def test_one_vector_with_an_ellipsis_is_rejected_for_it(read, tmp_path):
    got = read(write_csv(tmp_path / "a.csv", v=[*map(str, X), np.tile(X[0], 30)]))
    assert (len(got.items), '"..."' in got.reasons[ROWS]) == (ROWS, True)


def test_questions_about_arrays_are_still_texts(read, tmp_path):
    asked = [f"array([{n}, 2, ..., 9]) is what I get, so why is it cut?" for n in range(ROWS)]
    assert read(write_csv(tmp_path / "a.csv", question=asked)).load() == asked


ANNOTATIONS = {
    "bbox": lambda n: [n + 0.5, 2.5, 30.0, 40.5],
    "colour": lambda n: [n, 128, 255],
    "position": lambda n: [48.1 + n, 11.5],
    "objects": lambda n: {"bbox": [[n + 0.5, 2.5, 30.0, 40.5]] * (5 if n == 3 else 1)},
    "keypoints": lambda n: [n + 0.5] * 51,
}


def write_records(write, **columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return write("a.jsonl", "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("name", ANNOTATIONS)
@pytest.mark.parametrize("kind", ["image", "text"])
def test_an_image_or_a_text_beside_a_box_is_the_item(read, write, tmp_path, name, kind):
    write_pictures(tmp_path, ROWS)
    items = [f"{n}.png" for n in range(ROWS)] if kind == "image" else texts(range(ROWS))
    got = read(write_records(write, item=items, **{name: map(ANNOTATIONS[name], range(ROWS))}))
    assert (got.layout.kind, len(got.load())) == (kind, ROWS)


def test_a_box_is_the_item_if_it_is_named_or_alone(read, write):
    boxes = list(map(ANNOTATIONS["bbox"], range(ROWS)))
    assert read(write_records(write, bbox=boxes))["content"] == boxes
    file = write_records(write, text=texts(range(ROWS)), bbox=boxes)
    assert "--vector-column" in read(file).notes
    assert read(file, vector_column="bbox")["content"] == boxes


def test_embeddings_win_over_images_and_their_boxes(read, write, tmp_path):
    write_pictures(tmp_path, ROWS)
    paths, boxes = [f"{n}.png" for n in range(ROWS)], map(ANNOTATIONS["bbox"], range(ROWS))
    assert read(write_records(write, path=paths, bbox=boxes, clip=X.tolist())).layout.dims == 40


def test_boxes_do_not_stand_in_for_images_that_are_missing(read, write):
    paths, boxes = (
        [f"photos/cat{n // 2}.png" for n in range(ROWS)],
        map(ANNOTATIONS["bbox"], range(ROWS)),
    )
    with pytest.raises(InputError, match="not found beside it"):
        read(write_records(write, path=paths, bbox=boxes, width=[640] * ROWS))
