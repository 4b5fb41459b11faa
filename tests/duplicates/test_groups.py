import numpy as np
import pytest
from PIL import Image

from tests.inspection import inspect
from tests.samples import blobs
from unsupervised_core.modalities.image.matching import signature, unpack
from unsupervised_core.sizes import SIZES


def groups(items):
    return items["duplicate_group"].fill_null(-1).to_numpy()


@pytest.fixture(params=[SIZES.duplicate_partition_rows, 60])
def partitions(request, set_sizes):
    # A small fan-out makes the shuffle take several rounds, as in a large job.
    set_sizes(duplicate_partition_rows=request.param, file_shuffle_fan_out=3)


def test_groups_larger_than_the_neighbour_count_are_found_whole(tmp_path, partitions):
    X, random = blobs(200)[0], np.random.default_rng(0)
    cliques = (X[1] + random.normal(0, 1e-3, (20, 8))).repeat(15, axis=0)
    near = cliques + random.normal(0, 1e-5, cliques.shape)
    vectors = np.concatenate([X, X[:1].repeat(5_000, axis=0), near, X[2:50] + 1e-3])
    items, duplicates = inspect(tmp_path, vectors, 0.05, segments=3, shards=4)

    expected = [*range(50), *[-1] * 150, *[0] * 5_000, *[1] * 300, *range(2, 50)]
    assert groups(items).tolist() == expected
    assert items["keep"].to_pylist() == [True] * 200 + [False] * 5_348
    assert duplicates["kind"].to_pylist() == ["kept"] * 50 + ["exact"] * 5_000 + ["near"] * 348


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_member_is_within_the_threshold_of_the_item_to_keep(tmp_path, partitions, metric):
    X = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    X, threshold = np.concatenate([X, X[::5]]), {"euclidean": 0.5, "cosine": 0.02}[metric]
    items, duplicates = inspect(tmp_path, X, threshold, metric, segments=2, shards=2)

    members, kept = (duplicates[name].to_numpy() for name in ("key", "duplicate_group"))
    if metric == "cosine":
        unit = X / np.linalg.norm(X, axis=1, keepdims=True)
        true = 1 - (unit[members] * unit[kept]).sum(axis=1)
    else:
        true = np.linalg.norm(X[members] - X[kept], axis=1)
    assert len(members) > 350
    assert true.max() <= threshold + 1e-6
    np.testing.assert_allclose(duplicates["distance"], true, atol=1e-6)
    assert duplicates["kept_id"].to_pylist() == [str(key) for key in kept]
    assert members[duplicates["keep"]].tolist() == sorted(set(kept))
    assert np.unique(kept, return_counts=True)[1].min() >= 2
    assert (groups(items)[400:] == groups(items)[:400:5]).all()
    assert (groups(items)[members] == kept).all()


def test_new_items_and_other_segments_change_no_old_items_group(tmp_path):
    X = np.random.default_rng(1).normal(size=(500, 3))
    before = inspect(tmp_path, X[:400], 0.3)[0]
    after = inspect(tmp_path, X, 0.3, segments=3, shards=2)[0].slice(0, 400)
    grouped = groups(before) >= 0
    assert grouped.sum() > 100
    assert (groups(after)[grouped] == groups(before)[grouped]).all()
    assert after["keep"].equals(before["keep"])


def test_near_images_are_grouped_only_if_their_thumbnails_agree(tmp_path):
    X = blobs(20)[0]
    noise = np.random.default_rng(0).integers(0, 256, (21, 32, 32, 3), np.uint8)
    pictures = [signature(Image.fromarray(it)) for it in noise]
    vectors = np.concatenate([X, X[:2] + 0.01])
    items, _ = inspect(tmp_path, vectors, 0.1, thumbnails=[*pictures, pictures[1]])
    assert groups(items).tolist() == [-1, 1, *[-1] * 19, 1]


def test_the_largest_image_is_kept_wherever_it_lies(tmp_path, partitions):
    random = np.random.default_rng(0)
    noise = random.integers(0, 256, (40, 32, 32, 3), np.uint8)
    records = unpack([signature(Image.fromarray(it)) for it in noise] * 3)
    records["area"] = areas = random.permuted(np.tile([600, 800, 999], (40, 1)), axis=1).T.ravel()
    pictures = [it.tobytes() for it in records]
    vectors = np.tile(blobs(40)[0], (3, 1)) + random.normal(0, 0.001, (120, 8))
    items, _ = inspect(tmp_path, vectors, 0.1, segments=3, shards=2, thumbnails=pictures)
    largest = {at % 40: at for at, area in enumerate(areas) if area == 999}
    assert groups(items).tolist() == [largest[at % 40] for at in range(120)]
