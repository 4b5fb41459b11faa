"""Compare images: first by their stored signatures, and the few pairs that pass by their files."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import lru_cache
from hashlib import blake2b
from typing import IO, Any

import numpy as np
import pyarrow as pa
from PIL import Image

from unsupervised_core import sources
from unsupervised_core.duplicates.kernels import Alike
from unsupervised_core.modalities.image import alignment as thumbnails
from unsupervised_core.modalities.image import pixels
from unsupervised_core.modalities.image.alignment import SIDE, TINY, WHOLE, Box
from unsupervised_core.sources import addresses, images, streams
from unsupervised_core.types import Layout

# Signatures of version 0.1 have only the first two fields, which are all that splits need.
SIGNATURE = np.dtype(
    [
        ("grey", "u1", (SIDE, SIDE)),
        ("side", "u1"),  # the image's longer one, up to 255
        ("colour", "u1", (2, SIDE // 2, SIDE // 2)),  # Cb and Cr
        ("area", "<i8"),  # in pixels
        ("bytes", "<i8"),  # of the file
        ("further_pages", "<i8"),  # a hash of their pixels
    ]
)
_DETAIL_SIDE = 1600  # Larger images are compared at this size, at which small print is legible.
_REDUCING_GAP = 4.0  # Pillow first shrinks a large image by whole factors, which is quicker.
_DECODED = 12  # images that stay in memory, of up to 8 MB each
_TRIES = 3  # files that one image is compared with, so that a pile of like forms stays cheap
# Grey levels by which the thumbnails of two copies differ at most, which spares reading most
# look-alikes. Resizing adds to them in a small image, and so does a crop, by the share it cuts.
_LEVELS, _LEVELS_RESIZED, _LEVELS_CROPPED = 8, 40 * SIDE, 1500


def signature(image: Image.Image) -> bytes:
    original = images.original(image)
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=_REDUCING_GAP)
    small = small.convert("YCbCr")
    pages = blake2b(digest_size=8)
    for page in original.further_pages():
        if isinstance(page, Image.Image):
            pages.update(repr(page.size).encode() + page.tobytes())
        else:
            pages.update(original.data)
    fields = (
        np.asarray(small)[..., 0],
        min(255, max(original.size)),
        np.asarray(small.reduce(2)).transpose(2, 0, 1)[1:],
        original.size[0] * original.size[1],
        original.file_bytes,
        int.from_bytes(pages.digest(), "little", signed=True),
    )
    return np.array(fields, SIGNATURE).tobytes()


def unpack(signatures: Iterable[bytes | None]) -> Any:
    """An array of `SIGNATURE`. A missing one is all zeros."""
    padded = b"".join((it or b"").ljust(SIGNATURE.itemsize, b"\0") for it in signatures)
    return np.frombuffer(bytearray(padded), SIGNATURE)


class Pictures(ExitStack):
    """Compares the images of some rows, which have a `detail`: the signature.

    To confirm a copy they also need `hash` and `content`, which is the image's address.
    """

    def __init__(self, rows: pa.Table, layout: Layout) -> None:
        super().__init__()
        self._rows, self._layout = rows, layout
        self._signatures = unpack(rows["detail"].to_pylist())
        self._greys = np.ascontiguousarray(self._signatures["grey"])
        self._sides = self._signatures["side"].tolist()
        self._tries: Counter[int] = Counter()
        self._fetched: dict[int, tuple[IO[bytes], int, int]] = {}  # a file, an offset and a size
        self._planes = lru_cache(_DECODED)(self._read)
        self.callback(self._planes.cache_clear)

    def look_alike(self, one: int, other: int) -> bool:
        return self._locate(one, other) is not None or self._locate(other, one) is not None

    def is_copy(self, kept: int, row: int) -> bool:
        """Whether `row` shows nothing that `kept` doesn't. If either is unreadable, it may."""
        if (box := self._screen(kept, row)) is None:
            return False
        if self._sides[row] <= SIDE:  # Then the signature has every pixel.
            return pixels.same_picture(self._thumbnail(row), self._thumbnail(kept), box)
        self._tries[row] += 1
        if self._tries[row] > _TRIES or not (part := self._planes(row)):
            return False
        whole = self._planes(kept)
        return bool(whole) and pixels.same_picture(part, whole, box)

    def packed_rows(self) -> list[int]:
        """The rows whose files are reached only by reading those before them, in that order."""
        places = self._rows["content"].to_pylist()
        packed = [row for row, place in enumerate(places) if addresses.is_in_sequence(place)]
        return sorted(packed, key=lambda row: (places[row]["url"], places[row]["position"]))

    def prefetch(self, rows: Iterable[int], work: Callable[[Alike], object]) -> None:
        """Copy the files that `work` would ask for to a temporary one, in the rows' order."""
        needed: set[int] = set()

        def may_be_copy(kept: int, row: int) -> bool:
            passes = self._screen(kept, row) is not None
            if passes and self._sides[row] > SIDE:
                needed.update((kept, row))
            return passes

        work(may_be_copy)
        spool = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with addresses.Fetcher() as fetcher:
            for row in filter(needed.__contains__, rows):
                with suppress(*streams.READ_ERRORS):
                    data = fetcher.fetch(self._rows["content"][row].as_py())
                    self._fetched[row] = spool, spool.tell(), spool.write(data)

    def _locate(self, whole: int, part: int) -> "Box | None":
        sides = self._sides[whole], self._sides[part]
        if not all(sides):
            return None
        return thumbnails.locate(self._greys[part], self._greys[whole], may_crop=max(sides) > TINY)

    def _screen(self, whole: int, part: int) -> "Box | None":
        if (box := self._locate(whole, part)) is None:
            return None
        side, cut = self._signatures["area"][part] ** 0.5, np.abs(box - WHOLE).sum()
        seen = thumbnails.resample(self._greys[whole], box, SIDE, SIDE)
        limit = _LEVELS + _LEVELS_RESIZED / side + _LEVELS_CROPPED * cut
        return box if np.abs(seen - self._greys[part]).max() <= limit else None

    def _thumbnail(self, row: int) -> pixels.Picture:
        return [self._greys[row], *self._signatures["colour"][row].copy()]

    def _read(self, row: int) -> pixels.Picture:
        item = self._rows.select(["hash", "content"]).slice(row, 1)
        if row in self._fetched:
            spool, offset, size = self._fetched[row]
            spool.seek(offset)
            item = item.append_column("payload", pa.array([spool.read(size)], pa.large_binary()))
        [image] = sources.load(item, self._layout)
        if isinstance(image, sources.Unreadable):
            return []
        image.thumbnail((_DETAIL_SIDE,) * 2, Image.Resampling.BILINEAR, _REDUCING_GAP)
        return [np.array(plane) for plane in image.convert("YCbCr").split()]
