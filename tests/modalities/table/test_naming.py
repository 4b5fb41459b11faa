import numpy as np

from unsupervised_core.modalities.table.naming import number_traits


def test_a_few_absurd_values_leave_the_clusters_their_names():
    ages = np.repeat([20.0, 60.0], 100) + np.tile([-1, 0, 0, 1], 50)
    ages[[3, 150]] = 1e9, -999
    found = number_traits(ages[:, None], np.array([0, 100, 200]), [("age", "", False)])
    assert [[it.text for it in traits] for traits in found] == [
        ["lower age ≈ 20"],
        ["higher age ≈ 60"],
    ]
