import numpy as np

from unsupervised_core.clustering.names.kernels import choose_distinct_terms, choose_terms
from unsupervised_core.modalities.table.naming import number_traits
from unsupervised_core.modalities.text.naming import term_traits
from unsupervised_core.modalities.traits import Trait, category_traits


def traits(**scores):
    return [Trait(text, score, frozenset([text])) for text, score in scores.items()]


def test_a_name_stays_while_its_terms_hold_and_goes_when_they_do_not():
    last = ["a", "b", "c"]
    assert choose_terms(traits(b=1, a=0.9, d=0.5, c=0.4), []) == ["b", "a", "d"]
    assert choose_terms(traits(b=1, a=0.9, d=0.5, c=0.4), last) == last
    assert choose_terms(traits(b=1, a=0.9, d=0.5, c=0.1), last) == ["b", "a", "d"]
    assert choose_terms(traits(a=1, b=0.9, noise=0.01), last) == ["a", "b"]
    assert choose_terms([], last) == []


def test_texts_are_named_by_a_phrase_without_stop_words_or_a_stem_twice():
    rates = [
        "What is the exchange rate?",
        "Your exchange rates are bad",
        "the exchange rate, please",
    ]
    cards = ["My card is blocked", "Why did you block it?", "Blocking me is bad", "It is blocked"]
    roses = ["玫瑰需要水", "我的玫瑰", "红玫瑰"]
    found = term_traits([2 * rates, 2 * cards, 2 * roses])
    names = [choose_terms(ranked, []) for ranked in found]
    assert [name[0] for name in names] == ["exchange rate", "blocked", "玫瑰"]
    assert "rate" not in " ".join(names[0][1:])
    assert "block" not in " ".join(names[1][1:])
    assert not {"the", "is", "my", "what", "why"} & set(" ".join(names[0] + names[1]).split())


def test_numbers_and_dates_are_given_in_their_own_units():
    year = 31_556_952
    rows = np.array([[3_712, 30.04 * year, 0.1], [5_081, 50.04 * year, 0.1]]).repeat(3, axis=0)
    rows[0, 0] = np.nan
    columns = [("mass", "g", False), ("born", "", True), ("legs", "", False)]
    found = number_traits(rows, np.array([0, 3, 6]), columns)
    assert [sorted(it.text for it in ranked) for ranked in found] == [
        ["earlier born ≈ 2000-01", "lower mass ≈ 3700 g"],
        ["higher mass ≈ 5100 g", "later born ≈ 2020-01"],
    ]
    assert choose_terms(found[1][:1], [found[1][0].also[0]]) != [found[1][0].text]


def test_a_category_names_only_a_cluster_that_it_sets_apart():
    found = category_traits(
        [["red"] * 4, ["blue"] * 4, ["red", "blue", "grey", None], []], "colour"
    )
    assert [[it.text for it in ranked] for ranked in found] == [
        ["colour = red"],
        ["colour = blue"],
        [],
        [],
    ]
    assert category_traits([["red"] * 2] * 2, "colour") == [[], []]


def names_of(clusters, last=None):
    def traits_of(groups):
        return term_traits([[text for at in it for text in clusters[at]] for it in groups])

    return choose_distinct_terms(traits_of, last or [[]] * len(clusters))


def test_siblings_share_their_subject_and_end_in_what_tells_them_apart():
    siblings = [6 * [f"card. pin. code. {it}"] + 4 * ["card. pin. code"] for it in ("lost", "new")]
    others = [10 * [f"{word}. lost. new"] for word in ("rose", "comet", "parcel", "train")]
    found = names_of(siblings + others)
    assert found[:2] == [["card", "code", "lost"], ["card", "code", "new"]]
    assert names_of(siblings + others, found) == found


def test_a_tiny_cluster_is_named_only_by_words_that_its_texts_share():
    tiny = [["What is the atmosphere of it"], ["a purple zebra", "my tax form", "purple rain"]]
    assert names_of([*tiny, ["reset password", "password gone"], 50 * ["card"]])[:3] == [
        [],
        [],
        ["password"],
    ]
