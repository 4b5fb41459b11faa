import csv
import random
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import needs
from tests.mails import BLURB, NOTICE, messages
from unsupervised_core.modalities.text.boilerplate import find_boilerplate
from unsupervised_core.modalities.text.cleaning import Cleaner

OWN = messages(150)
FIRST, LAST = ["Mia", "Tom", "Ines", "Raj", "Olga", "Kofi"], ["Lund", "Okafor", "Sato", "Weiss"]
CHINESE = "本邮件及其附件仅供指定收件人使用，如果您误收了本邮件，请立即删除并通知发件人。"  # noqa: RUF001
THAI = "อีเมลนี้มีข้อมูลที่เป็นความลับสำหรับผู้รับเท่านั้น หากได้รับโดยไม่ตั้งใจโปรดแจ้งผู้ส่งทันที"
SIGNATURES = [f"Yours,\n{it} Lund\nHead of Sales, {it} & Sons\n+1 555 0100" for it in FIRST]


def name(pick):
    return f"{pick(FIRST)} {pick(LAST)}"


def date(pick):
    return f"{pick(range(1, 29))} {pick(['May', 'June', 'July'])} 2031"


def fitted(texts):
    return Cleaner(list(find_boilerplate(dict.fromkeys(texts))))


FRAMES = {
    "after": lambda text, pick: f"{text}\n\n--\n{pick([NOTICE, BLURB])}",
    "before, on the same line": lambda text, pick: f"{pick([NOTICE, BLURB])} {text}",
    "around": lambda text, pick: f"{NOTICE}\n{text}\n{BLURB}",
    "no punctuation": lambda text, pick: f"{BLURB.lower().replace('.', '')} {text}",
    "in a few texts": lambda text, pick: pick([text] * 14 + [f"{text} {NOTICE}"]),
    "quoted and wrapped": lambda text, pick: (
        f"{text}\n> " + "\n> ".join(textwrap.wrap(NOTICE, pick(range(25, 70))))
    ),
    "with names and dates": lambda text, pick: (
        f"{text} Case X{pick(range(999))} was logged by {name(pick)} on {date(pick)} and goes to "
        f"{pick(FIRST).lower()}@example.org within two working days."
    ),
    "signatures": lambda text, pick: f"{text}\n\n{pick(SIGNATURES)}",
    "a short line": lambda text, pick: pick([text, f"{text}\nTyped on a tablet"]),
    "short prompts": lambda text, pick: f"{pick(['Reply in brief:', 'You are a poet.'])} {text}",
    "a standing question": lambda text, pick: pick(
        [f"Which team should get this?\n{text}", f"{text}\n\nDid we solve it?"]
    ),
    "a personal link": lambda text, pick: (
        f"{text}\nUnsubscribe: https://news.example.org/u/{pick(range(10**9)):x}?from=mail"
    ),
    "a personal mailbox": lambda text, pick: f"{text}\nWrite to {pick(FIRST)}@example.org",
    "no spaces": lambda text, pick: text + pick([CHINESE, THAI]),
}


@pytest.mark.parametrize("frame", FRAMES)
def test_a_repeated_passage_leaves_each_text_as_its_writer_wrote_it(frame):
    pick = random.Random(0).choice
    texts = [FRAMES[frame](text, pick) for text in OWN]
    assert list(map(fitted(texts), texts)) == OWN


def test_a_passage_in_the_middle_leaves_both_ends():
    ends = list(zip(OWN, reversed(OWN), strict=True))
    texts = [f"{first} {NOTICE} {last}" for first, last in ends]
    assert list(map(fitted(texts), texts)) == ["\n".join(it) for it in ends]


@pytest.mark.parametrize(("footer", "first"), [(CHINESE, 0x4E00), (THAI, 0x0E01)])
def test_a_text_without_any_spaces_loses_its_footer(footer, first):
    draw = random.Random(0)
    own = ["".join(chr(first + draw.randrange(40)) for _ in range(24)) for _ in range(60)]
    texts = [text + footer for text in own]
    assert list(map(fitted(texts), texts)) == own


def test_the_list_gives_each_share_and_holds_nothing_of_a_single_text():
    pick = random.Random(0).choice
    note = "Order {} was packed by {} and leaves our warehouse with the next van."
    texts = [f"{it} {note.format(7000 + at, name(pick))}" for at, it in enumerate(OWN[:50])]
    assert find_boilerplate(texts + OWN[50:]) == {note.format("#", "…")[:-1]: 1 / 3}


def test_the_list_holds_only_the_host_of_an_address():
    line = "Sent to user{0}@example.org, see https://example.org/u/{0}"
    texts = [f"{text}\n{line.format(at)}" for at, text in enumerate(OWN)]
    assert list(find_boilerplate(texts)) == ["Sent to name@example.org, see https://example.org"]


REQUESTS = [
    "The parcel that I ordered from you last month has still not come",
    "I would like to close this account and take my money elsewhere",
    "Your app shows a blank screen whenever I try to open the settings",
]
SUBJECTS = {
    "a common question": lambda pick: f"How do I top up my card? {pick(OWN)}",
    "a whole text, many times": lambda pick: pick([NOTICE, NOTICE.upper(), pick(OWN)]),
    "a filled-in template": lambda pick: f"Dear {name(pick)}, {pick(REQUESTS)}. {name(pick)}",
    "stock sentences": lambda pick: " ".join(
        map(pick, (["Hello there.", "Good day to you."], REQUESTS, ["Write soon.", "Many thanks."]))
    ),
    "log lines": lambda pick: (
        f"{date(pick)} could not reach the database at host db{pick(range(99))} after "
        f"{pick(range(9))} tries, so the job gives up for today"
    ),
}


@pytest.mark.parametrize("kind", SUBJECTS)
def test_repeated_words_that_are_the_subject_stay(kind):
    pick = random.Random(0).choice
    assert not find_boilerplate(dict.fromkeys(SUBJECTS[kind](pick) for _ in range(200)))


@pytest.mark.parametrize(("greeting", "mark"), [("", ""), ("Hello,\n", ""), ("", "?")])
def test_a_title_that_predicts_its_text_stays(greeting, mark):
    titles = ["Trouble with delivery", "Problem with billing", "Fault in hardware"]
    texts = [f"{greeting}{titles[at % 3]}{mark}\n{text}" for at, text in enumerate(OWN)]
    assert not find_boilerplate(texts)


def test_banking77_has_no_boilerplate():
    with needs.dataset("banking77/train.csv").open(encoding="utf-8", newline="") as file:
        texts = list(dict.fromkeys(row["text"] for row in csv.DictReader(file)))
    assert not find_boilerplate(random.Random(0).sample(texts, 5000))


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        (NOTICE, NOTICE),
        ("<img src='x.png'>", "<img src='x.png'>"),
        (f"<p>{NOTICE}</p>", NOTICE),
        (f"Refund 40?\n{NOTICE[:95]}", "Refund 40?"),
        (f"Refund? {NOTICE.replace('private', 'strictly secret')}", "Refund?"),
        ("Is it for the named reader alone?", "Is it for the named reader alone?"),
        ("What I typed on a tablet is gone", "What I typed on a tablet is gone"),
    ],
    ids=range(7),
)
def test_a_passage_may_vary_but_a_phrase_of_it_is_text_and_something_is_always_left(text, cleaned):
    assert Cleaner([NOTICE, "Typed on a tablet"])(text) == cleaned


@given(st.text(), st.integers(0, 12))
def test_any_text_without_markup_or_passages_is_unchanged(text, characters):
    text, cleaner = text.replace("<", "").replace("&", ""), Cleaner([NOTICE])
    assert cleaner(text) == text
    assert cleaner.beginning(text, characters) == text[:characters]


def test_the_beginning_lies_past_a_long_passage():
    text = f"{NOTICE} {BLURB} {' '.join(OWN)}"
    assert Cleaner([NOTICE, BLURB]).beginning(text, 40) == " ".join(OWN)[:40]
