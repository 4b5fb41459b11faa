"""Label Studio's own SDK reads the config and the tasks, and its converter writes the exports."""

import base64
import io
import json
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest
from label_studio_sdk.converter import Converter
from label_studio_sdk.label_interface import LabelInterface
from PIL import Image

import unsupervised_core as uc
from tests.queueing import IDS, TEXTS, give, labels_of, problems_of, queue
from tests.samples import write_csv, write_pictures

FORMATS = ["JSON", "JSON_MIN", "CSV"]
CLASSES = ["$x", "<script>", "a \"b\" & 'c'", "=1+1", "'=1+1", "007", "NA", "猫", "a,b", "{{x}}"]


def accepted(written):
    """The tasks and the interface, once the SDK has checked them."""
    interface = LabelInterface(written.config.read_text())
    interface.validate()
    tasks = json.loads(written.path.read_text())
    for task in tasks:
        assert interface.validate_task({"data": task["data"]})
        assert all(map(interface.validate_prediction, task.get("predictions", [])))
    return tasks, interface


def said(kind, value, control="label"):
    type = "textarea" if kind == "text" else kind
    return {"from_name": control, "to_name": "text", "type": type, "value": {kind: value}}


def chose(*labels, **more):
    return {"result": [said("choices", list(labels))], "was_cancelled": False} | more


def export(written, annotations, format):
    """Export the tasks with these annotations. They are numbered anew, from an item's id."""
    tasks = json.loads(written.path.read_text())
    for number, task in enumerate(tasks):
        own = annotations[number] if number < len(annotations) else []
        task |= {"id": 7 + number, "annotations": [it | {"id": 1, "completed_by": 1} for it in own]}
    (source := written.path.with_name("project.json")).write_text(json.dumps(tasks))
    folder = written.path.with_name(format)
    Converter(written.config.read_text(), folder).convert(str(source), str(folder), format, False)
    (result,) = folder.iterdir()
    return result


def test_the_sdk_accepts_awkward_classes_and_their_predictions(store, tmp_path):
    suggestions = (CLASSES * 2)[: len(IDS)]
    written = queue(store, tmp_path / "q.json", IDS, suggestions)
    tasks, interface = accepted(written)
    assert sorted(interface.get_control("label").labels) == sorted(CLASSES)
    assert [(it["data"]["id"], it["data"]["text"]) for it in tasks] == list(
        zip(IDS, TEXTS, strict=True)
    )
    assert [it["predictions"][0]["result"][0]["value"]["choices"][0] for it in tasks] == suggestions
    assert written.config.read_text().count('value="$') == 1, "only the text is a variable"
    wrong = {"model_version": "x", "score": 1, "result": [said("choices", ["no such class"])]}
    assert not interface.validate_prediction(wrong)


def test_a_label_that_xml_cannot_hold_is_not_offered(store, tmp_path):
    tasks, interface = accepted(queue(store, tmp_path / "q.json", IDS[:2], ["\x1b[31m", "cat"]))
    assert interface.get_control("label").labels == ["cat"]
    assert ["predictions" in task for task in tasks] == [False, True]


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_gives_back_the_same_ids_and_labels(store, tmp_path, format):
    written, labels = queue(store, tmp_path / "q.json", classes=CLASSES), (CLASSES * 2)[: len(IDS)]
    found = uc.import_labels(store, export(written, [[chose(it)] for it in labels], format))
    assert labels_of(store) == dict(zip(IDS, labels, strict=True))
    assert not len(found.left_out)


@pytest.mark.parametrize("format", FORMATS)
def test_only_what_people_agree_on_is_a_label(store, tmp_path, format):
    written = queue(store, tmp_path / "q.json", IDS, ["cat", "dog"] * (len(IDS) // 2))
    skipped = chose("dog", was_cancelled=True)
    typed = {"result": [said("choices", ["cat"]), said("text", ["lynx"], "new_label")]}
    annotations = {
        "007": [skipped],
        "7": [chose("cat"), chose("cat"), skipped],
        "=1+1": [chose("cat"), chose("dog")],
        "'=1+1": [chose("cat", "dog")],
        "1e5": [typed],
        "NA": [{"result": []}],
    }
    found = uc.import_labels(store, export(written, list(annotations.values()), format))
    assert labels_of(store) == {"7": "cat", "1e5": "lynx"}
    assert sorted(problems_of(found)) == [
        ("conflict", id, label) for id in ("'=1+1", "=1+1") for label in ("cat", "dog")
    ]


def test_a_ground_truth_settles_a_disagreement(store, tmp_path):
    written = queue(store, tmp_path / "q.json", classes=["cat", "dog"])
    uc.import_labels(
        store, export(written, [[chose("cat"), chose("dog", ground_truth=True)]], "JSON")
    )
    assert labels_of(store) == {"007": "dog"}


@pytest.mark.parametrize("format", [*FORMATS, None])
def test_suggestions_that_nobody_has_seen_are_no_labels(store, tmp_path, format):
    written = queue(store, tmp_path / "q.json", IDS[:2], ["cat", "dog"])
    found = uc.import_labels(store, export(written, [], format) if format else written.path)
    assert (found.blank, labels_of(store)) == (2, {})


@pytest.mark.parametrize("format", FORMATS)
def test_the_first_labels_are_typed(store, tmp_path, format):
    written = queue(store, tmp_path / "q.json")
    assert accepted(written)[1].get_control("label").tag == "TextArea"
    annotations = [[{"result": [said("text", [it])]}] for it in ("cat", "[1]")]
    uc.import_labels(store, export(written, annotations, format))
    assert labels_of(store) == {"007": "cat", "7": "[1]"}


@pytest.mark.parametrize("format", FORMATS)
def test_quantities_are_numbers(store, tmp_path, format):
    give(store, {"NA": "2.5", "1e5": "10"})
    written = queue(store, tmp_path / "q.json", IDS[:2], [2.123456789, 7.0])
    tasks, _ = accepted(written)
    assert tasks[0]["predictions"][0]["result"][0]["value"] == {"number": 2.12346}
    annotations = [[{"result": [said("number", it)]}] for it in (1.234, 0)]
    uc.import_labels(store, export(written, annotations, format))
    assert labels_of(store) == {"NA": "2.5", "1e5": "10", "007": "1.234", "7": "0"}


@pytest.mark.parametrize("format", FORMATS)
def test_a_control_that_the_person_has_renamed_is_found(store, tmp_path, format):
    written = queue(store, tmp_path / "q.json", classes=["cat"])
    written.config.write_text(written.config.read_text().replace('"label"', '"animal"'))
    answer = {"result": [said("choices", ["cat"], "animal")]}
    uc.import_labels(store, export(written, [[], [answer]], format))
    assert labels_of(store) == {"7": "cat"}


@pytest.mark.parametrize("format", ["JSON_MIN", "CSV"])
def test_a_tasks_number_is_never_taken_for_an_id(store, tmp_path, format):
    written = queue(store, tmp_path / "q.json", classes=["cat"])
    written.path.write_text(json.dumps([{"data": {"text": TEXTS[0]}}]))
    with pytest.raises(uc.InputError, match="no column of ids"):
        uc.import_labels(store, export(written, [[chose("cat")]], format))


def test_a_table_row_is_shown_and_its_own_label_stays_out(run, tmp_path):
    file = write_csv(tmp_path / "in.csv", id=list("abc"), label=list("xyx"), size=[1.5, 2, 9])
    run(file, features="table", columns=["label", "size"])
    written = queue(tmp_path / "store", tmp_path / "q.json", classes=["cat"])
    assert accepted(written)[0][0]["data"]["row"] == {"label": "x", "size": "1.5"}
    for format in FORMATS:
        uc.import_labels(tmp_path / "store", export(written, [[chose(format)]], format))
        assert labels_of(tmp_path / "store") == {"a": format}


def test_a_picture_is_linked_if_a_browser_can_show_it_and_else_embedded(pictures, tmp_path):
    store, folder = pictures
    ids = ["red #1.png", "blue.tiff", "box.zip/green.png"]
    written = queue(store, tmp_path / "q.json", ids, ["a", "b", "a"])
    linked, *embedded = (task["data"]["image"] for task in accepted(written)[0])
    assert urlsplit(linked).path == "/data/local-files/"
    assert parse_qs(urlsplit(linked).query) == {"d": ["photos/red #1.png"]}
    assert f"DOCUMENT_ROOT={folder.parent}, and add {folder} " in written.notes[1]
    data = (base64.b64decode(it.removeprefix("data:image/jpeg;base64,")) for it in embedded)
    colours = [Image.open(io.BytesIO(it)).getpixel((0, 0)) for it in data]
    assert [it.index(max(it)) for it in colours] == [2, 1]


def test_a_picture_on_s3_keeps_its_address(run, bucket, tmp_path):
    for file in write_pictures(tmp_path / "photos", 3).iterdir():
        boto3.client("s3").upload_file(str(file), bucket.removeprefix("s3://"), file.name)
    run(bucket, features="pixels")
    written = queue(tmp_path / "store", tmp_path / "q.json", ["1.png"])
    assert accepted(written)[0][0]["data"]["image"] == f"{bucket}/1.png"
    assert "bucket" in written.notes[1]


def test_more_than_label_studio_imports_is_refused_with_what_fits(store, tmp_path, set_sizes):
    five = queue(store, tmp_path / "five.json", IDS[:5]).path
    set_sizes(label_studio_bytes=five.stat().st_size)
    with pytest.raises(uc.InputError, match="holds 5 of these tasks"):
        queue(store, tmp_path / "q.json")
    assert not list(tmp_path.glob("q.*"))


def test_a_later_export_undoes_no_correction_made_in_between(store, tmp_path):
    written = queue(store, tmp_path / "q.json", ["007", "7"], classes=["cat", "dog"])

    def take(day, format, *labels):
        file = export(written, [[chose(it)] for it in labels], format)
        return uc.import_labels(store, file.rename(tmp_path / f"project-at-{day}{file.suffix}"))

    take(1, "JSON", "cat")
    give(store, {"007": "lynx"})
    assert problems_of(take(2, "CSV", "cat", "dog")) == [("outdated", "007", "cat")]
    assert take(3, "JSON", "dog", "cat").corrected == 2
    assert problems_of(take(1, "JSON", "cat")) == [("outdated", "007", "cat")]
    assert take(4, "JSON", "cat", "dog").corrected == 2, "people may change their minds there"
    give(store, {"7": "lynx"})
    assert give(store, {"7": "dog"}, "back.csv").corrected == 1


def test_sections_that_would_be_one_number_are_choices(store, tmp_path):
    give(store, {"007": "1.1", "7": "1.10"})
    interface = accepted(uc.pick(store, 2, tmp_path / "q.json"))[1]
    assert interface.get_control("label").labels == ["1.1", "1.10"]


def test_whole_prices_that_picking_takes_for_quantities_are_numbers(run, tmp_path):
    ids = [f"r{number}" for number in range(90)]
    run(write_csv(tmp_path / "in.csv", id=ids, size=[n**1.1 for n in range(90)]), id_column="id")
    give(tmp_path / "store", {ids[n]: str(100 + 7 * n) for n in range(90) if n % 9})
    tasks, interface = accepted(uc.pick(tmp_path / "store", 2, tmp_path / "q.json"))
    assert interface.get_control("label").tag == "Number"
    assert all("predictions" in task for task in tasks)


def test_an_annotation_that_a_reviewer_rejected_is_skipped_and_counted(store, tmp_path):
    no, yes = ({"accepted": it, "created_at": f"2026-01-0{1 + it}"} for it in (False, True))
    annotations = {
        "007": [chose("dog", reviews=[no])],
        "7": [chose("dog", reviews=[no], ground_truth=True), chose("cat", reviews=[yes])],
        "=1+1": [chose("cat", reviews=[yes, no])],  # accepted on the day after its rejection
        "'=1+1": [chose("dog", reviews=[yes, no | {"created_at": "2026-01-03"}])],
        "1e5": [chose("dog", last_action="rejected")],
        "NA": [chose("cat", reviews=[])],
    }
    written = queue(store, tmp_path / "q.json", list(annotations), classes=["cat", "dog"])
    found = uc.import_labels(store, export(written, list(annotations.values()), "JSON"))
    assert labels_of(store) == dict.fromkeys(["7", "=1+1", "NA"], "cat")
    assert (found.rejected, found.blank, len(found.left_out)) == (4, 0, 0)


def test_a_flat_export_may_carry_reviews_too(store, tmp_path):
    reviews = [json.dumps([{"accepted": it}]) for it in (False, True)]
    own = {"annotator": [1, 1], "annotation_id": [1, 2], "reviews": reviews}
    file = write_csv(tmp_path / "flat.csv", ticket=["007", "7"], pet=["dog", "cat"], **own)
    assert uc.import_labels(store, file).rejected == 1
    assert labels_of(store) == {"7": "cat"}
