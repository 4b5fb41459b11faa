import html

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.modalities.text.cleaning import strip_markup


@pytest.mark.parametrize(
    ("page", "shown"),
    [
        ("<P ALIGN=left>Late <B>par</B>cel</P><p>Again", "Late parcel\nAgain"),
        ("one<br>two<br />three", "one\ntwo\nthree"),
        ("<table><tr><td nowrap>left</td><td>right</td></tr></table>", "left\nright"),
        ('<a title="a > b"href=\'/x\'>link</a><img src="x.png" alt="">', "link"),
        ("<!DOCTYPE html><style>p { color: red }</style><!-- <p>old</p> --><p>new</p>", "new"),
        ("<div>kept</div><script>if (a<b) say(`<p>${a}</p>`)</script>", "kept"),
        ("<!--[if mso]><xml>x</xml><![endif]--><w:p>word<o:p></o:p></w:p>", "word"),
        ("<ticket><![CDATA[body]]></ticket>", "body"),
        ("fish &amp; chips at the caf&#233;", "fish & chips at the café"),
        ("&lt;b&gt;escaped twice&lt;/b&gt; &amp;amp; sent", "escaped twice & sent"),
        ("<p>Write <code>&lt;br&gt;</code></p>", "Write <br>"),
        (
            "Mia <mia@example.org> wrote:<br>a List<String>",
            "Mia <mia@example.org> wrote:\na List<String>",
        ),
    ],
)
def test_markup_leaves_what_a_browser_shows(page, shown):
    assert strip_markup(page) == shown


@pytest.mark.parametrize(
    "text",
    [
        "if a < b and c > d",
        "while i<a and b>j:\n    i += 1",
        "thanks <3 >_<",
        "std::vector<int> or Map<K, V> or Props<P>",
        "From: Mia <mia@example.org>, see <https://example.org/>",
        "the <script> tag is blocked for <NAME>",
        'Why is `<div class="a"></div>` empty?\n```\n<p>&amp;</p>\n```',
        "R&D at example.org/?a=1&copy=2",
    ],
)
def test_other_angle_brackets_and_code_are_text(text):
    assert strip_markup(text) == text


@given(st.lists(st.text("ab<>&/;=\"'é我", min_size=1), min_size=1).map(" ".join))
def test_any_escaped_text_comes_back_out_of_a_page(text):
    assert strip_markup(f'<div class="x"><span>{html.escape(text)}</span></div>') == text
