import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from unsupervised_core.encoders.graphs.graph import Graph, Weights, quantise
from unsupervised_core.encoders.sessions import open_session

matrices = arrays(
    np.float32, st.tuples(st.integers(1, 9), st.just(3)), elements=st.floats(-8, 8, width=32)
)


@given(matrices)
def test_rounded_weights_are_within_half_a_step_and_no_pair_can_saturate(weight):
    rounded, scale = quantise(weight)
    assert (np.abs(rounded * scale - weight) <= 0.501 * scale).all()
    for start in range(0, len(weight), 2):
        assert (255 * np.abs(rounded[start : start + 2].sum(axis=0, dtype=int)) < 2**15).all()


def test_this_cpu_multiplies_the_largest_levels_exactly(tmp_path):
    random = np.random.default_rng(0)
    weight = random.choice([-1, 1], (1536, 40)) * random.uniform(0.9, 1, (1536, 40))
    rounded, _ = quantise(weight.astype(np.float32))
    graph = Graph(eight_bits=True)
    product = graph.op("MatMulInteger", graph.input("x", np.uint8, ["rows", 1536]), rounded)
    graph.save(graph.op("Cast", product, to=1), tmp_path / "model.onnx")
    session = open_session(tmp_path / "model.onnx")
    for rows in (1, 7):
        levels = random.choice(np.array([0, 255, 255], np.uint8), (rows, 1536))
        (result,) = session.run(None, {"x": levels})
        np.testing.assert_array_equal(result, levels.astype(int) @ rounded.astype(int))


def test_half_precision_weights_are_read_without_the_prefix_of_a_head(library, tmp_path):
    torch = library("torch")
    values = torch.tensor([[1.5, -0.25]])
    tensors = {"bert.half": values.half(), "bert.brain": values.bfloat16()}
    library("safetensors.torch").save_file(tensors, tmp_path / "model.safetensors")
    read = {name: value.tolist() for name, value in Weights(tmp_path, "bert").items()}
    assert read == {"half": [[1.5, -0.25]], "brain": [[1.5, -0.25]]}
