import numpy as np
import pytest

from unsupervised_core import encoders
from unsupervised_core.encoders.objects import ObjectEncoder
from unsupervised_core.errors import InputError, ModelError


class Rule:
    def __init__(self, row):
        self.row = row

    def encode(self, batch):
        return [self.row(value) for value in batch]


def counting(word):
    return Rule(lambda text: [text.count(word), 1])


def test_an_object_gives_the_vectors_and_a_bad_one_fails_alone(choose):
    rule = Rule(lambda text: [len(text), np.nan if text == "bad" else 1])
    spec = choose(rule, "text", ["a"])
    found = encoders.embed(encoders.load(spec, custom=rule), ["ab"] * 40 + ["bad"])
    assert (spec.dims, found.vectors[0].tolist(), list(found.failures)) == (2, [2, 1], [40])


def test_values_are_drawn_a_small_batch_at_a_time():
    drawn = []
    values = (drawn.append(number) or number for number in range(1000))
    found = encoders.embed(ObjectEncoder(Rule(lambda number: [len(drawn) - number])), values)
    assert found.vectors.max() <= 32


def test_two_objects_that_differ_only_on_the_users_data_are_kept_apart(choose):
    sample = ["zork zork", "quux"]
    first = choose(counting("zork"), "text", sample)
    assert choose(counting("quux"), "text", sample, first).fingerprint != first.fingerprint


def test_two_objects_are_kept_apart_on_a_night_of_all_new_items(choose):
    first = choose(counting("e"), "text", ["one"])
    assert choose(counting("o"), "text", ["two"], first).fingerprint != first.fingerprint


@pytest.mark.parametrize("tonight", [["zork", "new"], ["all", "new"]])
def test_an_equal_object_keeps_its_fingerprint_as_the_data_change(choose, tonight):
    first = choose(counting("zork"), "text", ["zork", "quux"])
    assert choose(counting("zork"), "text", tonight, first).fingerprint == first.fingerprint


def test_an_object_that_knows_only_the_users_items_works(choose):
    lookup = Rule({"a": [1], "b": [2]}.__getitem__)
    first = choose(lookup, "text", ["a"])
    assert choose(lookup, "text", ["a", "b"], first) == first


def test_a_declared_fingerprint_decides(choose):
    rule = counting("a")
    rule.fingerprint = "v1"
    first = choose(rule, "text", ["a"])
    assert choose(rule, "text", ["b"], first).fingerprint == first.fingerprint
    rule.fingerprint = "v2"
    assert choose(rule, "text", ["a"], first).fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (len, r"shape \(2,\) for 2 items"),
        (lambda text: [], r"shape \(2, 0\)"),
        (lambda text: [1] * len(text), "equally many numbers"),
        (lambda text: [text], "equally many numbers"),
        (lambda text: 1 / 0, "Rule.encode raised ZeroDivisionError"),
    ],
)
def test_a_faulty_object_is_named_with_its_fault(choose, row, message):
    with pytest.raises(ModelError, match=message):
        choose(Rule(row), "text", ["a", "bc"])


def test_a_width_that_changes_later_is_caught(choose):
    rule = Rule(lambda text: [1] * (3 if text == "late" else 2))
    with pytest.raises(ModelError, match=r"\(1, 3\).*\(1, 2\)"):
        encoders.embed(encoders.load(choose(rule, "text", ["a"]), custom=rule), ["late"])


def test_a_store_made_by_an_object_asks_for_it_again(choose):
    spec = choose(counting("a"), "text", ["a"])
    with pytest.raises(InputError, match="Rule"):
        encoders.load(spec)
    with pytest.raises(InputError, match="Rule"):
        choose("auto", "text", ["a"], spec)


def test_an_object_says_which_modalities_it_takes_and_in_what_batches(choose):
    class Lengths:
        modalities, batch_size = ("text",), 3

        def encode(self, batch):
            return [[len(batch)]] * len(batch)

    encoder = encoders.load(choose(Lengths(), "text", ["a"]), custom=Lengths())
    assert encoders.embed(encoder, "abcd").vectors.ravel().tolist() == [3, 3, 3, 1]
    with pytest.raises(InputError, match=r"takes the modalities \['text'\].*holds images"):
        choose(Lengths(), "image")
