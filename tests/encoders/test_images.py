import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize

from tests import needs
from unsupervised_core import encoders
from unsupervised_core.encoders.images import image_encoder, whole

pytestmark = pytest.mark.slow

MODELS = {"dinov2": "facebook/dinov2-small", "resnet": "microsoft/resnet-50"}


def by_transformers(library, source, images, **options):
    auto = library("transformers.models.auto.image_processing_auto").AutoImageProcessor
    prepare = auto.from_pretrained(source, backend="pil")
    network = library("transformers").AutoModel.from_pretrained(source)
    with library("torch").inference_mode():
        return (
            network(**prepare(images, return_tensors="pt", **options))
            .pooler_output.flatten(1)
            .numpy()
        )


def uncropped_by_transformers(library, source, images, side):
    as_given = {"do_resize": False, "do_center_crop": False}
    squeezed = [image.resize((side, side), reducing_gap=3) for image in images]
    return by_transformers(library, source, squeezed, **as_given)


@pytest.mark.parametrize("name", MODELS)
def test_both_precisions_agree_with_transformers(name, photos, vectors, library, cosines):
    expected = by_transformers(library, needs.model(MODELS[name]), photos)
    assert cosines(vectors(name, "image", photos, precision="float32"), expected).min() >= 0.999
    expected = uncropped_by_transformers(library, MODELS[name], photos, 224)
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
    for precision, expected in [
        ("auto", uncropped_by_transformers(library, tmp_path, photos, 35)),
        ("float32", by_transformers(library, tmp_path, photos)),
    ]:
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


@pytest.mark.parametrize("name", MODELS)
def test_a_subject_at_either_end_of_a_long_picture_counts(name, vectors, photos):
    needs.model(MODELS[name])
    places = [((800, 200), (0, 0)), ((800, 200), (600, 0)), ((200, 700), (0, 500))]
    pictures = []
    for subject in photos[:2]:
        for size, corner in places:
            pictures.append(Image.new("RGB", size, "white"))
            pictures[-1].paste(subject.resize((200, 200)), corner)
    found = vectors(name, "image", pictures)
    clusters = KMeans(2, n_init=3, random_state=0).fit_predict(normalize(found))
    assert normalized_mutual_info_score([0, 0, 0, 1, 1, 1], clusters) == 1


@given(st.integers(1, 400), st.integers(1, 400), st.sampled_from([(28, 28), (35, 8)]), st.data())
def test_every_pixel_of_any_shape_reaches_the_model(width, height, size, data):
    image = Image.new("F", (width, height))
    image.putpixel([data.draw(st.integers(0, side - 1)) for side in image.size], 1)
    seen = whole(image, size, Image.Resampling.BILINEAR)
    assert seen.shape == size[::-1]
    assert seen.any()


def test_a_long_picture_is_stacked_in_strips_that_keep_its_proportions():
    pixels = np.arange(16, dtype=np.uint8).reshape(2, 8)
    stacked = np.vstack([pixels[:, :4], pixels[:, 4:]])
    for turn in (np.asarray, np.transpose):
        found = whole(Image.fromarray(turn(pixels)), (4, 4), Image.Resampling.BICUBIC)
        np.testing.assert_array_equal(found, turn(stacked))


@pytest.mark.parametrize("name", [*MODELS, "pixels"])
def test_any_shape_of_one_colour_gives_one_vector(name, vectors):
    if name in MODELS:
        needs.model(MODELS[name])
    sizes = [(300, 200), (1, 1), (10_000, 20), (1, 10_000)]
    found = vectors(name, "image", [Image.new("RGB", size, "teal") for size in sizes])
    np.testing.assert_array_equal(found, found[[0, 0, 0, 0]])


def test_settings_without_the_whole_picture_keep_their_centre_crop():
    settings = {"edge": 2, "crop": [2, 2], "resample": 0, "image_mean": 0, "image_std": 1 / 255}
    image = Image.fromarray(np.tile(np.arange(6, dtype=np.uint8), (2, 1))).convert("RGB")
    found = image_encoder(settings, lambda planes: planes[0, 0]).encode([image])
    assert found.tolist() == [[2, 3, 2, 3]]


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
