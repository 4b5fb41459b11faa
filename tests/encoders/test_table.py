import csv
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load, save
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler

from tests import needs
from unsupervised_core import encoders
from unsupervised_core.errors import InputError
from unsupervised_core.types import Column, Layout


def layout_of(**roles):
    return Layout("table", "content", columns=tuple(Column(*role) for role in roles.items()))


def rows_of(**cells):
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


@pytest.fixture(scope="module")
def fitted(choose):
    def fitted(rows, **roles):
        spec = choose("auto", layout_of(**roles))
        assert spec.dims is None
        spec, arrays = encoders.fit(spec, rows, 0)
        arrays = load(save(dict(arrays)))
        return spec, arrays, encoders.load(spec, arrays)

    return fitted


def test_mixed_columns_give_the_vectors_worked_out_by_hand(fitted):
    rows = rows_of(size=[1, 3, None, 2], colour=["red", "blue", "red", None], day=[0, 0, 10, 10])
    spec, _, encoder = fitted(rows, size="number", colour="category", day="date")
    found = encoders.embed(encoder, rows)
    z = 1.5**0.5
    expected = [[-z, 1, 0, -1], [z, 0, 1, -1], [0, 1, 0, 1], [0, 2 / 3, 1 / 3, 1]]
    np.testing.assert_allclose(found.vectors, expected, atol=1e-6)
    assert (spec.dims, spec.metric, found.counts) == (4, "euclidean", {"gaps filled": 2})


@given(
    st.lists(st.integers(-50, 50), min_size=2, max_size=20, unique=True),  # too few for a tail
    st.sampled_from([(0, 1), (1.7e9, 1), (0, 1e300), (0, 1e-300)]),
)
def test_numbers_are_standardised_at_any_offset_and_scale(fitted, values, placing):
    rows = rows_of(x=[placing[0] + placing[1] * value for value in values])
    expected = StandardScaler().fit_transform(np.array(values)[:, None])
    np.testing.assert_allclose(fitted(rows, x="number")[2].encode(rows), expected, atol=1e-5)


def test_constant_and_empty_columns_add_nothing(fitted):
    rows = rows_of(same=[0.1] * 3, none=[None] * 3, blank=[None] * 3)
    spec, arrays, encoder = fitted(rows, same="number", none="date", blank="category")
    found = encoder.encode(rows)
    assert not found.any()
    centre = encoders.in_own_units(spec, arrays, found[:1]).to_pylist()
    assert centre == [{"same": 0.1, "none": None, "blank": None}]


def test_many_categories_take_bounded_room_and_still_lie_apart(fitted):
    rows = rows_of(town=[f"town {number}" for number in range(2000)])
    spec, _, encoder = fitted(rows, town="category")
    found = encoder.encode([*rows, {"town": "never seen"}])
    assert spec.dims < 100
    assert len(np.unique(found, axis=0)) == 2001
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, rtol=1e-6)


def test_a_new_category_is_kept_and_counted(fitted):
    encoder = fitted(rows_of(colour=["red", "blue"]), colour="category")[2]
    found = encoders.embed(encoder, [{"colour": "green"}])
    assert (found.vectors.tolist(), found.failures) == ([[0, 0]], {})
    assert sum(found.counts.values()) == 1


def test_centres_come_back_in_the_columns_own_units(fitted):
    rows = rows_of(mass=[10, 20, 30, 900], day=[0, 0, 3 * 86_400, 0], kind=["a", "b", "b", "a"])
    spec, arrays, encoder = fitted(rows, mass="number", day="date", kind="category")
    centre = encoder.encode(rows)[:3].mean(axis=0, keepdims=True)
    assert encoders.in_own_units(spec, arrays, centre).to_pylist() == [
        {"mass": pytest.approx(20, abs=1e-3), "day": datetime(1970, 1, 2), "kind": "b"}
    ]


def test_a_centre_of_a_rare_category_is_not_named_after_a_common_one(fitted):
    rows = rows_of(town=[f"{number:03}" for number in range(200)])
    spec, arrays, encoder = fitted(rows, town="category")
    centres = encoder.encode(rows)[[[0, 0, 199], [0, 199, 199]]].mean(axis=1)
    assert encoders.in_own_units(spec, arrays, centres)["town"].to_pylist() == ["000", None]


def test_a_fit_is_kept_until_refit_or_other_columns(fitted, choose):
    spec = fitted(rows_of(x=[1, 2]), x="number")[0]
    assert spec.fingerprint != fitted(rows_of(x=[1, 3]), x="number")[0].fingerprint
    assert choose("auto", layout_of(x="number"), previous=spec) == spec
    assert choose("auto", layout_of(x="number"), previous=spec, refit=True).dims is None
    assert choose("table", layout_of(y="number"), previous=spec).dims is None


def test_the_penguins_measurements_find_their_species(fitted):
    with needs.dataset("penguins/penguins.csv").open() as file:
        birds = list(csv.DictReader(file))
    names = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
    rows = [{n: None if bird[n] == "NA" else float(bird[n]) for n in names} for bird in birds]
    found = fitted(rows, **dict.fromkeys(names, "number"))[2].encode(rows)
    clusters = KMeans(3, n_init=10, random_state=0).fit_predict(found)
    assert adjusted_rand_score([bird["species"] for bird in birds], clusters) >= 0.75


def test_none_takes_numbers_as_they_are_and_fails_a_row_with_a_gap(choose):
    encoder = encoders.load(choose("none", layout_of(b="number", a="number")))
    found = encoders.embed(encoder, rows_of(a=[1, None, 1e300], b=[9, 2, 3]))
    assert (found.vectors[0].tolist(), set(found.failures)) == ([9, 1], {1, 2})


def test_none_refuses_categories(choose):
    with pytest.raises(InputError, match=r'"colour".*--exclude'):
        choose("none", layout_of(colour="category"))


def test_a_centre_past_the_year_9999_can_still_be_written(fitted):
    rows = rows_of(until=[0, 9e12])
    spec, arrays, encoder = fitted(rows, until="date")
    centres = encoders.in_own_units(spec, arrays, encoder.encode(rows)[1:])
    assert centres["until"].to_pylist() == [datetime(9999, 12, 31, 23, 59, 59)]
