"""Who has given a label. An origin that only repeats itself undoes no later correction."""

MERGING = "--merge-spellings"
_LABEL_STUDIO = "Label Studio"
_COPY = r"( ?\(\d+\)|( -)? [Cc]opy( \d+)?)+"  # as browsers and file managers name one


def origin_of(name: str, *, is_export: bool) -> str:
    return f"{_LABEL_STUDIO}: {name}" if is_export else name


def family(origin: str) -> str:
    """SQL for what the copies of a file have in common, and all exports of Label Studio."""
    return rf"regexp_replace({origin}, '^({_LABEL_STUDIO}): .*|{_COPY}(\.\w+)$', '\1\5')"
