import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from unsupervised_core import encoders
from unsupervised_core.encoders.graphs.graph import Graph
from unsupervised_core.errors import InputError, ModelError
from unsupervised_core.types import Column, Layout

PAIRS = Layout("vector", "content", dims=2)
ROWS = list(np.array([[1, 2], [3, 5]], np.float32))
ORANGE = Image.new("RGB", (50, 30), (255, 102, 0))


@pytest.fixture
def export(tmp_path):
    """Save a graph of one input and one operator."""

    def export(shape, kind, *constants, name="x", dtype=np.float32, **attributes):
        graph = Graph(eight_bits=False)
        x = graph.input(name, dtype, shape)
        inputs = (*constants, x) if kind == "Gather" else (x, *constants)
        (tmp_path / "weights").unlink(missing_ok=True)
        graph.save(graph.op(kind, *inputs, **attributes), tmp_path / "own.onnx")
        return tmp_path / "own.onnx"

    return export


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_vectors_and_numeric_rows_go_through_the_graph(export, vectors, batch):
    file = export([batch, 2], "MatMul", np.array([[10], [1]], np.float32))
    assert vectors(file, PAIRS, ROWS).tolist() == [[12], [35]]
    table = Layout("table", "content", columns=(Column("a", "number"), Column("b", "number")))
    assert vectors(file, table, [{"b": 1, "a": 2}]).tolist() == [[21]]


def test_a_graph_that_mixes_its_batch_still_gives_each_item_its_own_vector(export, vectors):
    file = export(["n", 2], "CumSum", 0)
    np.testing.assert_array_equal(vectors(file, PAIRS, ROWS), ROWS)


@pytest.mark.parametrize("shape", [["n", 3, 16, 24], ["n", 3, "h", "w"], [1, 16, 16, 3]])
def test_images_are_normalised_as_for_imagenet_and_a_map_is_averaged(export, vectors, shape):
    expected = [(1 - 0.485) / 0.229, (0.4 - 0.456) / 0.224, -0.406 / 0.225]
    found = vectors(export(shape, "Identity"), "image", [ORANGE])
    np.testing.assert_allclose(found[0], expected, rtol=1e-3)


def test_a_preprocessor_config_beside_the_file_is_honoured(export, vectors, tmp_path):
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.5}')
    found = vectors(export(["n", 3, 8, 8], "Identity"), "image", [ORANGE])
    np.testing.assert_allclose(found[0], [1, -0.2, -1], rtol=1e-5)


def test_only_float32_crops_a_picture_to_its_centre(export, vectors):
    file, picture = export(["n", 8, 8, 3], "Cast", dtype=np.uint8, to=1), Image.new("RGB", (32, 8))
    picture.paste((200, 0, 0), (0, 0, 8, 8))
    assert vectors(file, "image", [picture])[0] == pytest.approx([50, 0, 0], abs=1)
    assert not vectors(file, "image", [picture], precision="float32").any()


def test_byte_and_grey_inputs_are_not_normalised(export, vectors):
    file = export(["n", 8, 8, 3], "Cast", dtype=np.uint8, to=1)
    assert vectors(file, "image", [ORANGE]).tolist() == [[255, 102, 0]]
    found = vectors(
        export(["n", 1, 28, 28], "Identity"), "image", [Image.new("RGB", (5, 9), "#333")]
    )
    assert found[0, 0] == pytest.approx(0.2)


@pytest.mark.parametrize("tokens", ["tokens", 8])
def test_texts_are_tokenised_and_their_real_tokens_averaged(export, vectors, tmp_path, tokens):
    table = np.array([[100], [1], [4]], np.float32)
    file = export(["n", tokens], "Gather", table, name="input_ids", dtype=np.int64)
    with pytest.raises(InputError, match=r"tokenizer\.json"):
        vectors(file, "text", ["a"])
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert vectors(file, "text", ["a a b", "b"]).tolist() == [[2], [4]]


def test_a_graph_that_takes_strings_gets_them_whole(export, vectors):
    file = export(["n"], "Cast", dtype=np.object_, to=1)
    assert vectors(file, "text", ["1.5", "7"]).tolist() == [[1.5], [7]]


@pytest.mark.parametrize("layout", [PAIRS, "image", "text"])
def test_a_graph_for_other_input_is_refused(export, choose, layout):
    with pytest.raises(InputError, match=r"own\.onnx takes x .* but this input needs"):
        choose(export(["n", 7], "Identity"), layout, ROWS)


def test_a_file_that_is_no_model_is_refused(choose, tmp_path):
    (tmp_path / "page.onnx").write_text("<html>")
    with pytest.raises(InputError, match="cannot load"):
        choose(tmp_path / "page.onnx", PAIRS, ROWS)


def test_new_weights_in_an_outside_file_make_a_new_fingerprint(export, choose):
    first = choose(export(["n", 2], "MatMul", np.ones((2, 999), np.float32)), PAIRS, ROWS)
    export(["n", 2], "MatMul", np.zeros((2, 999), np.float32))
    assert choose("auto", PAIRS, ROWS, first).fingerprint != first.fingerprint
    with pytest.raises(ModelError, match="has changed"):
        encoders.load(first)
