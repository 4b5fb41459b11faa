"""What a file's name or first bytes tell: its format, whether it is data, and its turn."""

import re
from typing import Any

from unsupervised_core.sources import packing
from unsupervised_core.sources.records import Format

_SUFFIXES: dict[Format, str] = {
    "delimited": "csv tsv tab psv",
    "json": "json jsonl ndjson",
    "workbook": "xlsx xlsm xlsb xls ods",
    "parquet": "parquet parq pq",
    "array": "npy",
    "arrays": "npz",
    "document": "txt md markdown",
    "image": "jpg jpeg jpe jfif png webp tif tiff gif bmp heic heif avif ppm pgm pbm",
    "archive": "zip tar tgz tbz2 txz",
}
_FORMATS = {suffix: form for form, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
TABLES: tuple[Format, ...] = ("delimited", "json", "workbook", "parquet", "array", "arrays")
FEW_FIGURES = 10  # More images than this do not just illustrate a table.
_STREAMED = ("delimited", "json", "document", "archive")
_SIGNATURES: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"\x93NUMPY": "array",
    b"\xff\xd8\xff": "image",
    b"\x89PNG": "image",
    b"GIF8": "image",
}
_JUNK = re.compile(
    r"\..*|~\$.*|.*\.crc|thumbs\.db|desktop\.ini|__macosx|__pycache__|@eadir|\$recycle\.bin"
    r"|_success|_metadata|_common_metadata|_temporary|_spark_metadata|_(started|committed)_\d+"
    r"|lost\+found|.*_\$folder\$",
    re.IGNORECASE | re.DOTALL,
)
_ABOUT = re.compile(
    r"(readme|licen[cs]e|copying|changelog|notice|citation)(\.(txt|md|markdown))?", re.I
)
_METADATA = re.compile(
    r"(dataset_(infos?|dict)|(dataset|ro-crate)-metadata|datapackage|croissant|state|_?manifest"
    r"|meta(data)?|schema|config|features|info|params|stats|zarr|package(-lock)?)\.json"
    r"|(data[ _-]?dictionary|codebook|schema|manifest|checksums?)\.(csv|tsv|xlsx)",
    re.IGNORECASE,
)


def format_of(name: str) -> Format:
    """What a file holds, by its name."""
    stem, _, suffix = name.lower().rpartition(".")
    if not packing.compression_of(name):
        return _FORMATS.get(suffix, "unknown") if stem else "unknown"
    inner = _FORMATS.get(stem.rpartition(".")[2], "unknown")
    return inner if inner in _STREAMED else "unknown"


def is_junk(path: str) -> bool:
    """Whether a system or a tool left the file, or a folder above it, beside the data."""
    return any(_JUNK.fullmatch(name) for name in path.split("/") if name not in (".", ".."))


def is_about(name: str) -> bool:
    """Whether a file describes the data, as a README does."""
    return bool(_ABOUT.fullmatch(name.rpartition("/")[2]))


def is_metadata(name: str) -> bool:
    """Whether a table has a name that tools and publishers give to a dataset's description."""
    return bool(_METADATA.fullmatch(name.rpartition("/")[2]))


def format_of_content(head: bytes, *, may_be_text: bool) -> Format:
    """What a file holds, by its first bytes."""
    for signature, form in _SIGNATURES.items():
        if head.startswith(signature):
            return form
    if not may_be_text or b"\0" in head:
        return "unknown"
    return "json" if head.lstrip().startswith((b"{", b"[")) else "delimited"


def natural(path: str) -> list[Any]:
    """A key that sorts part-2 before part-10."""

    def key(name: str) -> tuple[list[Any], str]:
        pieces = re.split(r"([0-9]+)", name)
        return [int(p) if i % 2 else p.casefold() for i, p in enumerate(pieces)], name

    return [key(name) for name in path.split("/")]
