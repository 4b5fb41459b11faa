from collections import Counter

import pandas as pd

import unsupervised_core as uc
from tests import needs


def names(results):
    return dict(
        zip(*results.table("clusters", ["cluster", "name"]).to_pydict().values(), strict=True)
    )


def intents_by_cluster(results, file, column):
    items = results.table("items").to_pandas()
    labels = pd.read_csv(file)[column].to_numpy()[items.row]
    return {
        it: Counter(labels[items.cluster == it]).most_common(1)[0][0] for it in set(items.cluster)
    }


def test_banking77s_names_are_distinct_and_share_a_word_with_the_publishers_intents(banking):
    results = uc.open(banking)
    intents = intents_by_cluster(results, needs.dataset("banking77/train.csv"), "category")
    found = names(results)
    telling = [
        any(word[:4] in name for word in intents[it].lower().split("_") if len(word) > 2)
        for it, name in found.items()
    ]
    assert len(set(found.values())) == 77
    assert sum(telling) >= 0.85 * 77


def test_penguins_are_named_by_their_values_in_their_own_units(run):
    file = needs.dataset("penguins/penguins.csv")
    results = run(file, clusters=2, columns=["species", "body_mass_g", "flipper_length_mm"])
    [gentoo] = [it for it in names(results).values() if "species = Gentoo" in it]
    shown = dict(term.split(" ≈ ") for term in gentoo.split(", ") if "≈" in term)
    true = pd.read_csv(file).query("species == 'Gentoo'")
    assert abs(float(shown["body_mass_g"]) - true.body_mass_g.median()) <= 100
    assert abs(float(shown["flipper_length_mm"]) - true.flipper_length_mm.median()) <= 2


def test_photos_are_named_by_the_folder_that_most_of_them_are_in(caltech):
    results = uc.open(caltech)
    items = results.table("items").to_pandas()
    for cluster, name in names(results).items():
        folders = items[items.cluster == cluster].id.str.split("/").str[0].value_counts(True)
        if folders.iloc[0] > 0.5:
            assert name in (folders.index[0], f"{folders.index[0]} ({cluster})")
        elif folders.iloc[0] < 0.5:
            assert name == f"Cluster {cluster}"
