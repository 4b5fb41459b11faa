"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.store.output_files import SHEET_ROWS as SHEET_ROWS
from unsupervised_core.store.output_files import PLUS_MINUS_ONLY as SIGNS
from unsupervised_core.store.output_files import WRITERS as WRITERS
from unsupervised_core.store.output_files import escape_formulas as inert
from unsupervised_core.store.output_files import write_cell as write_cell
from unsupervised_core.store.output_files import write_csv as write_csv

__all__ = ["SHEET_ROWS", "SIGNS", "WRITERS", "inert", "write_cell", "write_csv"]
