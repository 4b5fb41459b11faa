"""A released store is searched the way its vectors were made, until its next run makes new ones."""

import numpy as np
import tifffile
from PIL import Image

import unsupervised_core as uc
from tests.samples import write_csv
from tests.store import specimen
from tests.store.test_format import unpack


def distances(results, **query):
    found = results.search(top=8, **query)
    return dict(zip(found["id"].to_pylist(), found["distance"].to_pylist(), strict=True))


def test_ten_bits_are_stretched_only_once_the_store_is_embedded_again(tmp_path, scheduler):
    folder = unpack(1, tmp_path)
    pixels = np.asarray(Image.open(folder / "pictures/3.png"))
    tifffile.imwrite(folder / "deep.tif", pixels.astype(np.uint16) * 4)
    Image.fromarray(pixels // 64).save(folder / "dark.png")  # the high byte of each sample
    before = uc.open(folder / "stores/pictures")
    dark = distances(before, image=folder / "dark.png")
    assert distances(before, image=folder / "deep.tif") == dark

    after = specimen.run(folder, "pictures", scheduler=scheduler, report=False)
    assert after.status()["rows_embedded"] == 8
    assert distances(after, image=folder / "deep.tif")["3.png"] < min(dark.values()) / 20


def test_an_extreme_row_is_winsorised_only_once_the_store_is_fitted_again(tmp_path, scheduler):
    folder = unpack(1, tmp_path)
    query = write_csv(folder / "query.csv", width=[1e6], depth=[5], wood=["oak"])
    before = uc.open(folder / "stores/rows")
    assert min(distances(before, input=query).values()) > 1000

    after = specimen.run(folder, "rows", scheduler=scheduler, report=False)
    assert after.status()["rows_embedded"] == 44
    assert max(distances(after, input=query).values()) < 10
