import json
import re
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from tests import queueing
from tests.samples import write_csv
from unsupervised_flows.cli import cli


@pytest.fixture
def imported(once, scheduler, tmp_path, monkeypatch):
    store = queueing.awkward_store(once, scheduler, tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def imported(ids, labels, *flags):
        file = write_csv(tmp_path / "labels.csv", id=ids, label=labels)
        return CliRunner().invoke(
            cli, ["label", "import", str(store), str(file), *flags], color=True
        )

    return imported


def test_each_problem_is_shown_with_its_remedy_and_no_escape(imported):
    result = imported(["007", "NA", "7", "7", "\x1b[2J"], ["Cat\x1b", "cat\x1b", "a", "b", "c"])
    assert result.exit_code == 0
    assert "\x1b" not in result.output
    for part in (
        "2 new",
        'id "\\x1b[2J"',
        'id "7", label "b"',
        '"Cat\\x1b" (1)',
        "--merge-spellings",
    ):
        assert part in result.stdout


def test_a_word_for_a_gap_is_passed_over_aloud_unless_it_is_named_as_a_class(imported):
    assert 'Read "NA" as blank' in imported(["7"], ["NA"]).stdout
    assert "1 new" in imported(["7"], ["NA"], "--class", "NA").stdout


def test_a_long_list_is_cut_on_the_screen_and_whole_in_a_file_and_in_json(imported):
    ids = ["7", *(f"stranger {number}" for number in range(30))]
    shown = imported(ids, ["cat"] * 31).stdout
    assert "and 20 more" in shown
    rows = queueing.rows_of(Path(re.search(r"whole list is in (.*)\.", shown)[1]))
    assert [row["id"] for row in rows] == ids[1:]
    found = json.loads(imported(ids, ["cat"] * 31, "--json").stdout)
    assert (found["unchanged"], [row["id"] for row in found["left_out"]]) == (1, ids[1:])


def test_a_file_with_no_usable_label_is_an_error_but_a_blank_one_is_not(imported):
    result = imported(["stranger"], ["cat"])
    assert isinstance(result.exception, uc.InputError)
    assert '"stranger"' in result.stdout
    blank = imported(["7"], [""])
    assert (blank.exit_code, "Was the file saved" in blank.stdout) == (0, True)
