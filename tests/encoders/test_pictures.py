import numpy as np
import pytest
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import normalized_mutual_info_score

from tests import needs
from unsupervised_core import encoders

MODELS = {"dinov2": "facebook/dinov2-small", "resnet": "microsoft/resnet-50"}


def by_transformers(library, source, images):
    auto = library("transformers.models.auto.image_processing_auto").AutoImageProcessor
    prepare = auto.from_pretrained(source, backend="pil")
    network = library("transformers").AutoModel.from_pretrained(source)
    with library("torch").inference_mode():
        return network(**prepare(images, return_tensors="pt")).pooler_output.flatten(1).numpy()


@pytest.mark.parametrize("name", MODELS)
def test_both_precisions_agree_with_transformers(name, photos, vectors, library, cosines):
    expected = by_transformers(library, needs.model(MODELS[name]), photos)
    assert cosines(vectors(name, "image", photos, precision="float32"), expected).min() >= 0.999
    assert 0.9 < cosines(vectors(name, "image", photos), expected).min() < 0.999


def test_a_folder_with_a_basic_resnet_needs_no_pytorch(
    library, photos, choose, cosines, tmp_path, own_cache
):
    transformers = library("transformers")
    library("torch").manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[2, 1], layer_type="basic"
    )
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 35}).save_pretrained(tmp_path)
    expected = by_transformers(library, tmp_path, photos)
    for precision in ("auto", "float32"):
        spec = choose(tmp_path, "image", precision=precision)
        assert "PyTorch" not in spec.description
        assert cosines(encoders.load(spec).encode(photos), expected).min() >= 0.999


def test_the_default_puts_photos_of_one_kind_next_to_each_other(vectors):
    needs.model(MODELS["dinov2"])
    folders = sorted(needs.dataset("caltech50").iterdir())[::6]
    files = [file for folder in folders for file in sorted(folder.iterdir())[:2]]
    found = vectors("auto", "image", [Image.open(file).convert("RGB") for file in files])
    found /= np.linalg.norm(found, axis=1, keepdims=True)
    nearest = np.argsort(found @ found.T)[:, -2]
    assert np.mean(nearest == np.arange(len(files)) ^ 1) >= 0.85


@pytest.mark.parametrize("name", [*MODELS, "pixels"])
def test_any_shape_of_one_colour_gives_one_vector(name, vectors):
    if name in MODELS:
        needs.model(MODELS[name])
    sizes = [(300, 200), (1, 1), (10_000, 20), (1, 10_000)]
    found = vectors(name, "image", [Image.new("RGB", size, "teal") for size in sizes])
    np.testing.assert_array_equal(found, found[[0, 0, 0, 0]])


def test_pixels_of_a_small_image_are_its_own(vectors):
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3) * 20
    found = vectors("pixels", "image", [Image.fromarray(pixels)])
    np.testing.assert_allclose(found[0], pixels.ravel() / 255, rtol=1e-6)


def test_pixels_cluster_the_digits_as_well_as_their_numbers_do(vectors):
    digits = load_digits()
    grey = (255 - digits.images * 255 / 16).round().astype(np.uint8)
    found = vectors("pixels", "image", [Image.fromarray(each).convert("RGB") for each in grey])
    ours, raw = (
        normalized_mutual_info_score(
            digits.target, KMeans(10, n_init=3, random_state=0).fit_predict(x)
        )
        for x in (found, digits.data)
    )
    assert ours >= raw - 0.01


def test_pixels_keep_their_size_when_larger_images_arrive(choose, photos):
    first = choose("pixels", "image", [Image.new("RGB", (8, 8))])
    assert choose("auto", "image", photos, first) == first
    assert choose("pixels", "image", photos).dims == 32 * 32 * 3
