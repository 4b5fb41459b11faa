"""What a file's path tells: whether it is data, its order, and its Hive partition values."""

import re
from typing import Any
from urllib.parse import unquote

_JUNK = re.compile(
    r"\..*|~\$.*|.*\.crc|thumbs\.db|desktop\.ini|__macosx|__pycache__|@eadir|\$recycle\.bin"
    r"|_success|_metadata|_common_metadata|_temporary|_spark_metadata|_(started|committed)_\d+"
    r"|lost\+found|.*_\$folder\$",
    re.IGNORECASE | re.DOTALL,
)
_DOCUMENTATION = re.compile(
    r"(readme|licen[cs]e|copying|changelog|notice|citation)(\.(txt|md|markdown))?", re.I
)
_METADATA = re.compile(
    r"(dataset_(infos?|dict)|(dataset|ro-crate)-metadata|datapackage|croissant|state|_?manifest"
    r"|meta(data)?|schema|config|features|info|params|stats|zarr|package(-lock)?)\.json"
    r"|(data[ _-]?dictionary|codebook|schema|manifest|checksums?)\.(csv|tsv|xlsx)",
    re.IGNORECASE,
)


def is_junk(path: str) -> bool:
    """Whether a system or a tool left the file, or a folder above it, beside the data."""
    return any(_JUNK.fullmatch(name) for name in path.split("/") if name not in (".", ".."))


def is_documentation(name: str) -> bool:
    """Whether a file describes the data, as a README does."""
    return bool(_DOCUMENTATION.fullmatch(name.rpartition("/")[2]))


def is_metadata(name: str) -> bool:
    """Whether a table has a name that tools and publishers give to a dataset's description."""
    return bool(_METADATA.fullmatch(name.rpartition("/")[2]))


def natural_order(path: str) -> list[Any]:
    """A key that sorts part-2 before part-10."""

    def key(name: str) -> tuple[list[Any], str]:
        pieces = re.split(r"([0-9]+)", name)
        return [int(p) if i % 2 else p.casefold() for i, p in enumerate(pieces)], name

    return [key(name) for name in path.split("/")]


def hive_columns(path: str) -> dict[str, str | None]:
    """The values that Hive's folders, such as `year=2024/`, give to a file's rows."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }
