import zipfile

import pytest
from PIL import Image

import unsupervised_core as uc
from tests import queueing


@pytest.fixture
def store(once, scheduler, tmp_path):
    return queueing.awkward_store(once, scheduler, tmp_path)


@pytest.fixture(scope="session")
def pictures(once, scheduler):
    """A store of plain colours, not to be changed, and the folder of its input."""

    def fill(folder):
        (folder := folder / "photos").mkdir()
        colours = {
            "red #1.png": "red",
            "blue.tiff": "blue",
            "gone.png": "gray",
            "green.png": "green",
        }
        for name, colour in colours.items():
            Image.new("RGB", (40, 30), colour).save(folder / name)
        with zipfile.ZipFile(folder / "box.zip", "w") as archive:
            archive.write(folder / "green.png", "green.png")
        (folder / "green.png").unlink()
        job = {"features": "pixels", "clusters": 2, "report": False, "scheduler": scheduler}
        uc.run(uc.Job(inputs=folder, out=folder.parent / "store", **job))
        (folder / "gone.png").unlink()

    folder = once("colours", fill)
    return folder / "store", folder / "photos"
