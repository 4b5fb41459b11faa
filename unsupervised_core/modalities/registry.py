"""Finds a modality by the name that a store has recorded.

A store holds only that name, and never an import path, so opening a store cannot run code. The
name must belong to a built-in modality, to one that this process has registered, or to one that an
installed package offers as an entry point.
"""

import copyreg
from dataclasses import fields
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any, TypeVar

from unsupervised_core.errors import InputError
from unsupervised_core.modalities.base import Modality
from unsupervised_core.types import Layout

BUILT_IN = ("text", "image", "table", "vector")
ENTRY_POINT_GROUP = "unsupervised.modalities"

ModalityClass = TypeVar("ModalityClass", bound=type[Modality])

_registered: dict[str, type[Modality]] = {}


def register_modality(modality: ModalityClass) -> ModalityClass:
    """Make a subclass of `Modality` known to this process. It can be used as a class decorator.

    Jobs then recognise its items in their input, and stores of such items can be opened. The class
    is sent to the Dask workers with their tasks, like any function: by its import path, or whole if
    it is defined in a script or a notebook.

    For the command line and for scheduled runs, let an installed package name the class as an entry
    point of the group `unsupervised.modalities` instead.

    Raises:
        InputError: If it is no subclass of `Modality`, or has no `name` of its own.
    """
    if not (isinstance(modality, type) and issubclass(modality, Modality)):
        raise InputError(f"{modality!r} cannot be registered. Give a subclass of Modality.")
    if getattr(modality, "name", "") in ("", *BUILT_IN, "number", "date", "category"):
        raise InputError(
            f"The modality {modality.__qualname__} has no name, or a built-in one. "
            "Give the class an attribute `name` of its own."
        )
    _registered[modality.name] = modality
    copyreg.pickle(Layout, _pickle_layout)
    return modality


def plugins() -> list[type[Modality]]:
    """The modalities that are registered or installed, in the order of their names."""
    _register_installed()
    return [_registered[name] for name in sorted(_registered)]


def modality_of(layout: Layout) -> Modality:
    """The modality of the items that have this layout."""
    if layout.kind in BUILT_IN:  # imported on demand, so that a text job does not load Pillow
        return resolve_name(f"{__package__}.{layout.kind}:{layout.kind.title()}Modality")(layout)
    if layout.kind not in _registered:
        _register_installed()
    if layout.kind not in _registered:
        raise InputError(
            f"The store's items are of the modality {layout.kind!r}, which is unknown here. "
            "Install the package that offers it, or call register_modality first."
        )
    return _registered[layout.kind](layout)


@cache
def _register_installed() -> None:
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        if (modality := entry.load()) not in _registered.values():
            register_modality(modality)


def _pickle_layout(layout: Layout) -> tuple[Any, ...]:
    """Every task that handles items gets their layout, so the layout carries the class along.

    This reaches the workers of any cluster, including those that start later.
    """
    values = [getattr(layout, field.name) for field in fields(layout)]
    return _unpickle_layout, (_registered.get(layout.kind), *values)


def _unpickle_layout(modality: type[Modality] | None, *values: Any) -> Layout:
    if modality:
        register_modality(modality)
    return Layout(*values)
