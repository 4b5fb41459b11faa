from unsupervised_core.labels import records
from unsupervised_core.store.manifest import HasSections
from unsupervised_core.types import StoredFile


def test_fields_are_stored_under_the_keys_that_the_format_specifies():
    file = StoredFile("a.parquet", 1, 2)
    table = records.KeyedTable(("segment",), (file,), (file,), next_key=3)
    work = records.Work(
        labels=records.Labels((), (), "", keyed=table),
        predictions=records.Predictions(
            records.PredictionRequest(),
            "classes",
            "",
            "",
            "",
            model_digest="a",
            file_digests=("b",),
        ),
        splits=records.Splits((), (), "", (1, 0, 0), keyed=table),
    )
    stored = HasSections().with_sections(work)
    json = stored.sections["work"]
    for part in "labels", "splits":
        assert list(json[part]["book"]) == ["segments", "pages", "away", "next_key"]
    assert (json["predictions"]["lessons"], json["predictions"]["marks"]) == ("a", ["b"])
    assert stored.section(records.Work) == work
