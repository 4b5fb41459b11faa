"""TEMPORARY: old field names keep working at run time. mypy shows who still uses them."""
# ruff: noqa
# mypy: ignore-errors

from functools import cache
from importlib import import_module
from typing import Any, Callable, TypeVar

T = TypeVar("T")
_OWNERS = {
    "listing": "ingest",
    "clustering": "clustering",
    "index": "neighbors",
    "findings": "duplicates",
    "page": "report",
    "work": "labels",
}


@cache
def _kind(key):
    for owner in (_OWNERS[key], "projection"):
        for name in ("records", "tables"):
            try:
                module = import_module(f"unsupervised_core.{owner}.{name}")
            except ModuleNotFoundError:
                continue
            for value in vars(module).values():
                if isinstance(value, type) and vars(value).get("SECTION") == key:
                    return value
    raise LookupError(key)


def old_names(sections: str = "", **renamed: str) -> Callable[[T], T]:
    def patch(cls):
        init = cls.__init__

        def __init__(self, *arguments, **named):
            given = {key: named.pop(key) for key in sections.split() if key in named}
            named |= {new: named.pop(old) for old, new in renamed.items() if old in named}
            init(self, *arguments, **named)
            if given:
                new = {**self.sections, **dict.fromkeys(given)}
                new |= {k: self.with_sections(v).sections[k] for k, v in given.items() if v}
                object.__setattr__(self, "sections", new)

        cls.__init__ = __init__
        for old, new in renamed.items():
            setattr(cls, old, property(lambda self, new=new: getattr(self, new)))
        for key in sections.split():
            method = "optional_section" if key in ("page", "clustering", "index") else "section"
            setattr(cls, key, property(lambda self, k=key, m=method: getattr(self, m)(_kind(k))))
        return cls

    return patch
