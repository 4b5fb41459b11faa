"""Remove HTML and XML from a text.

An HTML parser would also drop `List<String>`, `<ann@example.org>` and all after `a<b`, so tags are
matched by their shape, and only in a text that is certainly markup.
"""

import html
import re

_NAME = r"[a-z][\w:.-]*+"
_ATTRIBUTE = r"""\s*+[\w:@.-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++))?"""
_TAG = re.compile(rf"<(/?)({_NAME})((?:(?=\s|(?<=[\"'])){_ATTRIBUTE})*+)\s*+(/?)>", re.IGNORECASE)
# A closing tag, an empty element, a quoted attribute, a declaration, or a tag that needs no end.
_CERTAIN = re.compile(
    rf"""</{_NAME}\s*+>|<{_NAME}\s*+/>|<{_NAME}\s++[\w:-]++=["']|<!--|<!doctype|<[bh]r>|(?-i:<p>)""",
    re.IGNORECASE,
)
_INVISIBLE = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style)(?:\s[^<>]*+)?(?<!/)>.*?(?:</\1\s*+>|\Z)"
    r"|<!\[CDATA\[|\]\]>|<(?:!|\?xml)[^<>]*+>",
    re.IGNORECASE | re.DOTALL,
)
_MARKDOWN_CODE = re.compile(r"(```.*?```|`[^`\n]++`)", re.DOTALL)
_ENTITY = re.compile(r"&#?\w{1,32};")  # The semicolon spares the `&copy=2` of a URL.
_ZERO_WIDTH = re.compile("[\u00ad\u034f\u200b\ufeff]")
# These may stand inside a word. Any other element separates words.
_INLINE = re.compile("a|abbr|b|big|code|del|em|font|i|ins|mark|s|small|span|strong|su[bp]|u|wbr")
_BLOCK = re.compile(
    "blockquote|body|br|center|d[dlt]|div|h[1-6r]|head|html|li|[ou]l|p|pre|t(?:able|body|[dhr])"
)


def strip_markup(text: str) -> str:
    """The text that a browser shows. Any other text, and Markdown's code, stays as it is."""
    if "<" not in text and "&" not in text:
        return text
    # In a page, backticks belong to a script and not to Markdown.
    parts = [text] if text.lstrip().startswith("<") else _MARKDOWN_CODE.split(text)
    prose = parts[::2]
    if not any(map(_CERTAIN.search, prose)):
        prose = [_unescape(part) for part in prose]  # Feeds escape their HTML.
        if not any(map(_CERTAIN.search, prose)):
            parts[::2] = prose
            return "".join(parts)
    closed = {name.lower() for part in prose for slash, name, _, _ in _TAG.findall(part) if slash}

    def replace(tag: re.Match[str]) -> str:
        name, attributes, is_empty = tag[2].lower(), tag[3], tag[4]
        is_inline = _INLINE.fullmatch(name)
        is_bare_html = not attributes and (is_inline or _BLOCK.fullmatch(name))
        if not (name in closed or is_empty or "=" in attributes or is_bare_html):
            return tag[0]
        return "" if is_inline else "\n"

    parts[::2] = [_unescape(_TAG.sub(replace, _INVISIBLE.sub("", part))) for part in prose]
    lines = (" ".join(line.split()) for line in _ZERO_WIDTH.sub("", "".join(parts)).splitlines())
    return "\n".join(filter(None, lines))


def _unescape(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
