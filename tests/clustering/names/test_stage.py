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
    assert abs(float(shown["higher body_mass_g"]) - true.body_mass_g.median()) <= 100
    assert abs(float(shown["higher flipper_length_mm"]) - true.flipper_length_mm.median()) <= 2


def test_penguins_that_differ_by_sex_say_so(run):
    file = needs.dataset("penguins/penguins_raw.csv")
    columns = "Species,Sex,Culmen Length (mm),Flipper Length (mm),Body Mass (g),Delta 13 C (o/oo)"
    results = run(file, clusters=6, columns=columns)
    rows = results.table("items").to_pandas().join(pd.read_csv(file), on="row")
    gentoos = rows[rows.Species.str.startswith("Gentoo")].groupby("Sex").cluster
    gentoos = {sex: it.mode()[0] for sex, it in gentoos}
    assert gentoos["MALE"] != gentoos["FEMALE"]
    for sex, cluster in gentoos.items():
        assert f"Sex = {sex}" in names(results)[cluster]


def test_banking77s_themes_have_distinct_names_of_words_that_their_texts_have(banking):
    results = uc.open(banking)
    themes, items = results.table("themes").to_pylist(), results.table("items").to_pandas()
    texts = pd.read_csv(needs.dataset("banking77/train.csv")).text.str.lower()[items.row]
    assert len({it["name"] for it in themes}) == len(themes) >= 5
    for theme in themes:
        has = texts.str.contains("|".join(theme["terms"])).to_numpy()
        inside = (items.theme == theme["theme"]).to_numpy()
        assert has[inside].mean() > max(0.2, 2 * has[~inside].mean())


def test_photos_are_named_by_the_folder_that_most_of_them_are_in(caltech):
    results = uc.open(caltech)
    items = results.table("items").to_pandas()
    for cluster, name in names(results).items():
        folders = items[items.cluster == cluster].id.str.split("/").str[0].value_counts(True)
        if folders.iloc[0] > 0.5:
            assert name in (folders.index[0], f"{folders.index[0]} ({cluster})")
        elif folders.iloc[0] < 0.5:
            assert name == f"Cluster {cluster}"
