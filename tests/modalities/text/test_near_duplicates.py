import pytest

from unsupervised_core.modalities.text.matching import (
    content_words,
    plain_form,
    say_the_same,
)

LETTER = " ".join(f"word{a}{b}" for a in "abcdefghijkl" for b in "abcdefghij")


@pytest.mark.parametrize(
    "texts",
    [
        ["Where's my card?", "WHERES MY CARD", " where\u2019s  my\tcard !!", "Where's my card..."],
        ["top up", "top-up", "topup", '"Top up."'],
        ["Straße", "STRASSE"],
        ["caf\u00e9", "cafe\u0301"],
        ["covid-19", "COVID 19.", "covid19"],
        ["I paid 1.50, twice", "i paid 1.50 twice."],
        ["我的卡在哪里\uff1f", "我的卡 在哪里"],
    ],
)
def test_case_spacing_and_punctuation_leave_the_plain_form_alone(texts):
    assert len({plain_form(text) for text in texts}) == 1


def test_punctuation_that_means_something_stays_in_the_plain_form():
    texts = ["1.5", "15", "1 5", "1/5", "1-5", ".5", "5", "5%", "$5", "€5", "-3", "3", "C++", "C#"]
    texts += ["C", "a != b", "a = b", "a < b", "fine :)", "fine :(", "👍", "👎", "???", "!!!"]
    assert len({plain_form(text) for text in texts}) == len(texts)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Hi, can you please close my account?", "can you close the account"),
        ("I can't find my PIN", "i cannot find the PIN"),
        ("Change my address", "Change my adress"),
        ("When will I receive it", "When will I recieve it"),
        ("My top-up failed", "the topup failed"),
        (LETTER, f"{LETTER} Sent from my phone"),
        (LETTER, LETTER.replace("wordfa", "other")),
    ],
)
def test_fillers_slips_and_a_small_part_of_a_long_text_may_differ(one, other):
    assert say_the_same(content_words(one), content_words(other))
    assert say_the_same(content_words(other), content_words(one))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Transfer from A to B", "Transfer from B to A"),
        ("Move money from savings to checking", "Move money from checking to savings"),
        ("I want to close my account", "I do not want to close my account"),
        ("My card works", "My card doesn't work"),
        ("Please enable alerts", "Please disable alerts"),
        ("Lock my card", "Unlock my card"),
        ("Turn alerts on", "Turn alerts off"),
        ("Send 50 euros", "Send 500 euros"),
        ("Send fifty euros", "Send fifteen euros"),
        ("Send $50", "Send €50"),
        ("Write to my employer", "Write to my employee"),
        ("I owe you", "You owe me"),
        ("我想关闭账户", "我不想关闭账户"),
        (f"{LETTER} do it", f"{LETTER} never do it"),
        (f"{LETTER} pay 10", f"{LETTER} pay 70"),
    ],
)
def test_other_requests_in_like_words_are_told_apart(one, other):
    assert not say_the_same(content_words(one), content_words(other))
    assert not say_the_same(content_words(other), content_words(one))
