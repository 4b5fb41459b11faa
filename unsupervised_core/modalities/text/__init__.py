"""Texts: a column of a table, several columns joined, or whole .txt and .md files.

The store keeps each text whole. Encoders, queries and cluster names get it through `cleaning`,
without its markup and without the passages that `boilerplate` has found. `language` tells whether
an English model suits the texts, `matching` confirms duplicates, and `naming` names clusters.
"""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_DOCUMENT_BYTES
from unsupervised_core.modalities.base import Modality
from unsupervised_core.modalities.content import FileContent
from unsupervised_core.modalities.text.matching import TextMatcher
from unsupervised_core.modalities.text.naming import term_traits
from unsupervised_core.modalities.traits import Trait
from unsupervised_core.sources import WholeFile
from unsupervised_core.sources.columns.cells import normalised
from unsupervised_core.sources.files.text import decode
from unsupervised_core.sources.records import INPUT, hash_of
from unsupervised_core.sources.streams import ENCODING_ADVICE
from unsupervised_core.types import Encoder

NAMING_CHARACTERS = 500  # of each sampled text
# They are part of the fingerprint of an encoder object, so they must not change.
PROBE_TEXTS = (
    "The parcel was left at the wrong door.",
    "How do I change my password?",
    "Heavy rain is expected along the coast on Friday, with gusts of up to 90 km/h.",
    "She scored twice in the second half, and the visitors never recovered.",
    "Stir the onions over a low heat until they are soft and golden.",
    "error 502: upstream timed out",
    "The court found that the contract had been void from the start.",
    "Le train de nuit pour Vienne part à huit heures.",
)
_INVISIBLE = " \t\n\0\u200b\ufeff"


class TextModality(Modality):
    name = noun = "text"
    has_boilerplate = True
    file_family = "document", MAX_DOCUMENT_BYTES
    matcher_class = TextMatcher

    def normalize(self, cell: str) -> str:
        """One form for the ways in which systems store the same text."""
        if "\r" in cell:
            cell = cell.replace("\r\n", "\n").replace("\r", "\n")
        if not cell.isascii():
            cell = normalised("NFC", cell).replace("\xa0", " ")
        return cell.strip().strip(_INVISIBLE)

    def parse_file(self, file: WholeFile, encoding: str | None) -> FileContent:
        try:
            text = self.normalize(decode(file.data, encoding))
        except UnicodeError:
            advice = f"the text is not in the expected encoding. {ENCODING_ADVICE}"
            return FileContent(None, hash_of(file.data), advice)
        fault = self.fault(text)
        return FileContent("" if fault else text, hash_of(text.encode()), fault)

    def job_options(self) -> dict[str, Any]:
        names = [column.name for column in self.layout.columns]
        return {"text_column": names} if names else {}

    def default_encoder(self) -> str:
        return "minilm"

    def load_query(self, query: str) -> str:
        if not query.strip():
            raise InputError("The text to search for is empty.")
        return query

    def probes(self) -> list[str]:
        return list(PROBE_TEXTS)

    def loading_settings(self, encoder: Encoder) -> dict[str, bool]:
        return {"raw_text": True} if getattr(encoder, "raw_text", False) else {}

    def full_texts(self, rows: pa.Table) -> pa.Array:
        return rows["content"]

    def naming_excerpts(
        self, cells: pa.ChunkedArray, beginning: Callable[[str, int], str] | None
    ) -> pa.Array:
        if beginning is None:
            return pc.utf8_slice_codeunits(cells, 0, NAMING_CHARACTERS)
        return pa.array([beginning(it.as_py(), NAMING_CHARACTERS) for it in cells], pa.string())

    def traits(self, clusters: Sequence[pa.Array]) -> list[list[Trait]]:
        return term_traits([texts.to_pylist() for texts in clusters])

    def export_inputs(self, content: pa.Table, *, parsed: bool) -> pa.Table:
        """A text that was a whole file has no input column, so it gets one."""
        if self.layout.columns:
            return content
        return content.rename_columns({"content": f"{INPUT}text"})
