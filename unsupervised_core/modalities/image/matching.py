"""Confirms that two images are copies: first by their signatures, and then by their files.

A copy may be resized, recompressed, or cropped by up to about 12% a side. Mirrored, rotated and
brightened images are no copies. There are three steps:

1. While an image is embedded it gets a `SIGNATURE` of 1.6 kB. The hashes of any further pages or
   frames must be equal.
2. The signatures' thumbnails must look alike once they are aligned (`kernels.locate`). That is the
   whole test for a near duplicate.
3. Only then are both files read again, and compared pixel by pixel (`kernels.same_picture`).

An image is compared with at most three files, so a lossy copy among many nearly equal forms can be
missed. So are most copies with heavy noise, from a palette, or from nearest-neighbour resizing.
"""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from hashlib import blake2b
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from unsupervised_core.modalities.base import Modality, Unreadable
from unsupervised_core.modalities.image import decoding, kernels
from unsupervised_core.modalities.image.defects import DEFECTS, find_defects
from unsupervised_core.modalities.image.kernels import SIDE, TINY, WHOLE, Box
from unsupervised_core.modalities.matching import DryRun, Matcher, PairTest, candidate_columns
from unsupervised_core.sources import addresses, streams
from unsupervised_core.types import Integers, StoredFile

# The stored bytes, in this order. Signatures of version 0.1 have only the first two fields, which
# are all that splits need.
SIGNATURE = np.dtype(
    [
        ("grey", "u1", (SIDE, SIDE)),
        ("side", "u1"),  # the image's longer one, up to 255
        ("colour", "u1", (2, SIDE // 2, SIDE // 2)),  # Cb and Cr
        ("area", "<i8"),  # in pixels
        ("bytes", "<i8"),  # of the file
        ("further_pages", "<i8"),  # a hash of their pixels
        ("defects", "?", len(DEFECTS)),
    ]
)
_DETAIL_SIDE = 1600  # Larger images are compared at this size, at which small print is legible.
# Pillow first shrinks a large image by whole factors, to this many times the target, which is
# quicker. With less, a thumbnail errs by more grey levels than two copies may differ.
_REDUCING_GAP = 12.0
_DECODED = 12  # images that stay in memory, of up to 8 MB each
_TRIES = 3  # files that one image is compared with, so that a pile of like forms stays cheap
# Grey levels by which the thumbnails of two copies differ at most, which spares reading most
# look-alikes. Resizing adds to them in a small image, and so does a crop, by the share it cuts.
_LEVELS, _LEVELS_RESIZED, _LEVELS_CROPPED = 8, 40 * SIDE, 1500


def signature(image: Image.Image) -> bytes:
    original = decoding.original(image)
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
        find_defects(image, original.size),
    )
    return np.array(fields, SIGNATURE).tobytes()


def unpack(signatures: Iterable[bytes | None]) -> Any:
    """An array of `SIGNATURE`. A missing one is all zeros."""
    padded = b"".join((it or b"").ljust(SIGNATURE.itemsize, b"\0") for it in signatures)
    return np.frombuffer(bytearray(padded), SIGNATURE)


class ImageMatcher(Matcher):
    copy_distance = 0.3
    keep_by = ("area", "bytes")
    signature_step = "Making thumbnails"
    signature_type = pa.binary(SIGNATURE.itemsize)

    def signature_of(self, value: Image.Image) -> bytes:
        return signature(value)

    def is_tiny(self, signatures: StoredFile) -> NDArray[np.bool_]:
        return unpack(self._read_signatures(signatures).to_pylist())["side"] <= TINY

    def defects(self, signatures: StoredFile) -> pa.ListArray:
        stored = self._read_signatures(signatures).combine_chunks()
        flags = unpack(stored.to_pylist())["defects"]
        offsets = pa.array(np.append(0, flags.sum(axis=1).cumsum()), pa.int32())
        names = pa.array(DEFECTS).take(flags.nonzero()[1])
        return pa.ListArray.from_arrays(offsets, names, mask=stored.is_null())

    def describe(
        self, content: StoredFile, signatures: StoredFile | None, positions: Integers
    ) -> dict[str, pa.Array]:
        details = self._read_signatures(signatures).take(positions) if signatures else None
        columns = candidate_columns(len(positions), details=details)
        if self.strict:
            found = unpack(columns["detail"].to_pylist())
            columns["block"] = pa.array(found["further_pages"].copy())
            columns["content"] = self.read_content(content, positions)
            columns |= {name: pa.array(found[name].copy()) for name in self.keep_by}
        return columns

    @contextmanager
    def confirm(self, rows: pa.Table, dry_run: DryRun | None = None) -> Iterator[PairTest]:
        with ImageComparer(rows, self.modality) as images:
            if self.strict and dry_run:
                images.prefetch(dry_run)
            yield images.is_copy if self.strict else images.look_alike

    def _read_signatures(self, signatures: StoredFile) -> pa.ChunkedArray:
        return self.files.read_table(signatures, ["signature"])["signature"]


class ImageComparer(ExitStack):
    """Compares the images of some rows, whose `detail` is the signature.

    To confirm a copy the rows also need `hash`, and `content`, which is the image's address.
    A `payload` has the bytes of one that cannot be fetched.
    """

    def __init__(self, rows: pa.Table, modality: Modality) -> None:
        super().__init__()
        self._rows, self._modality = rows, modality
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
            return kernels.same_picture(self._thumbnail(row), self._thumbnail(kept), box)
        self._tries[row] += 1
        if self._tries[row] > _TRIES or not (part := self._planes(row)):
            return False
        whole = self._planes(kept)
        return bool(whole) and kernels.same_picture(part, whole, box)

    def prefetch(self, dry_run: DryRun) -> None:
        """Spool the needed images of files that can only be read from their start, in one pass."""
        where = self._rows["content"].to_pylist()
        rows = [row for row, address in enumerate(where) if addresses.is_in_sequence(address)]
        if not rows:
            return
        rows.sort(key=lambda row: (where[row]["url"], where[row]["position"]))
        needed: set[int] = set()

        def may_be_copy(kept: int, row: int) -> bool:
            passes = self._screen(kept, row) is not None
            if passes and self._sides[row] > SIDE:
                needed.update((kept, row))
            return passes

        dry_run(may_be_copy)
        spool = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with addresses.Fetcher() as fetcher:
            for row in filter(needed.__contains__, rows):
                with suppress(*streams.READ_ERRORS):
                    data = fetcher.fetch(where[row])
                    self._fetched[row] = spool, spool.tell(), spool.write(data)

    def _locate(self, whole: int, part: int) -> "Box | None":
        sides = self._sides[whole], self._sides[part]
        if not all(sides):
            return None
        return kernels.locate(self._greys[part], self._greys[whole], may_crop=max(sides) > TINY)

    def _screen(self, whole: int, part: int) -> "Box | None":
        if (box := self._locate(whole, part)) is None:
            return None
        side, cut = self._signatures["area"][part] ** 0.5, np.abs(box - WHOLE).sum()
        seen = kernels.resample(self._greys[whole], box, SIDE, SIDE)
        limit = _LEVELS + _LEVELS_RESIZED / side + _LEVELS_CROPPED * cut
        return box if np.abs(seen - self._greys[part]).max() <= limit else None

    def _thumbnail(self, row: int) -> kernels.Picture:
        return [self._greys[row], *self._signatures["colour"][row].copy()]

    def _read(self, row: int) -> kernels.Picture:
        item = self._rows.slice(row, 1)
        if row in self._fetched:
            spool, offset, size = self._fetched[row]
            spool.seek(offset)
            item = item.select(["hash", "content"])
            item = item.append_column("payload", pa.array([spool.read(size)], pa.large_binary()))
        [image] = map(decoding.in_full, self._modality.load(item))
        if isinstance(image, Unreadable):
            return []
        image.thumbnail((_DETAIL_SIDE,) * 2, Image.Resampling.BILINEAR, _REDUCING_GAP)
        return [np.array(plane) for plane in image.convert("YCbCr").split()]
