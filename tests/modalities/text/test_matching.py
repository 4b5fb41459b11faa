import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.modalities.text.matching import normal_form, without_courtesy

NOTICE = " ".join(f"clause{a}{b}" for a in "abcdefghijklmnop" for b in "abcdefghijklmnop")
WORDS = st.lists(st.text("abcé", min_size=1, max_size=4), min_size=1, max_size=6)


def form(text):
    return without_courtesy(normal_form(text))


@pytest.mark.parametrize(
    "texts",
    [
        ["Where's my card?", "WHERE'S MY CARD", " where\u2019s  my\tcard !!", "Where's my card..."],
        ["Total: 5 kg, net", "total:5kg ,net.", "TOTAL : 5 KG,\nNET"],
        ["x - 1 = y", "x-1=y"],
        ["Straße", "STRASSE"],
        ["caf\u00e9", "cafe\u0301"],
        ["我的卡在哪里\uff1f", "我的卡 在哪里"],
        ["Close my account", "Hi, please close my account", "Close my account. Thanks!"],
    ],
)
def test_case_spacing_closing_punctuation_and_courtesy_make_no_other_text(texts):
    assert len(set(map(form, texts))) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Her grade is B-", "Her grade is B"),
        ("Set it to -4", "Set it to 4"),
        ("Return a * b", "Return a / b"),
        ("Check if n != 0", "Check if n = 0"),
        ("Profit was (70)", "Profit was 70"),
        ("Sizes 1, 5 and 9", "Sizes 1,5 and 9"),
        ("Call 12 34", "Call 1234"),
        ("We will re-cover the sofa", "We will recover the sofa"),
        ("Help is now here", "Help is nowhere"),
        ("Is it open?", "It is open."),
        ("Take vitamin A daily", "Take vitamin daily"),
        ("I have a few ideas", "I have few ideas"),
        ("The trial is closed", "The trail is closed"),
        ("Order the dessert", "Order the desert"),
        ("We're late", "Were late"),
        ("No, more sugar", "No more sugar"),
        ("No, thanks", "No"),
        ("Hello Kitty bags are sold out", "Kitty bags are sold out"),
        ("They are hard to please", "They are hard to"),
        ("Area in m\u00b2", "Area in m2"),
        ("पानी की", "पानीकी"),
    ],
)
@pytest.mark.parametrize("frame", ["{}", NOTICE + "\n{}", "{}\n" + NOTICE], ids=["", "top", "foot"])
def test_any_other_difference_counts_however_much_is_shared(one, other, frame):
    assert form(frame.format(one)) != form(frame.format(other))


def test_a_text_of_punctuation_alone_keeps_it():
    assert form("???") != form("!!!")


@given(these=WORDS, those=WORDS, gap=st.sampled_from([" ", "  ", "\n", "\t "]))
def test_two_texts_have_one_form_just_if_they_have_the_same_words(these, those, gap):
    assert form(" ".join(these)) == form(gap.join(these).upper() + gap + "?")
    assert (form(" ".join(these)) == form(" ".join(those))) == (these == those)
