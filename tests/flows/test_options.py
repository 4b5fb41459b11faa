import re
from itertools import chain

import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from unsupervised_flows.cli import cli


@pytest.mark.parametrize(
    "words",
    [
        ["label", "import", "store", "labels.csv"],
        ["label", "pick", "store", "--budget", "2", "--to", "queue.csv"],
        ["label", "predict", "store"],
        ["split", "store"],
    ],
)
def test_the_number_of_workers_reaches_a_command_as_a_number(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.csv").write_text("id,label\n1,cat\n")
    result = CliRunner().invoke(cli, [*words, "--workers", "1"])
    assert "holds no committed run" in str(result.exception)


def test_the_help_of_run_lists_every_setting_under_a_topic():
    text = CliRunner().invoke(cli, ["run", "--help"]).output
    sections = dict(re.findall(r"^(\w[\w ]+):\n((?:  .*\n)+)", text, re.M))
    flags = {name: re.findall(r"^  --([a-z-]+)", it, re.M) for name, it in sections.items()}
    settings = [it.replace("_", "-") for it in uc.Job.model_fields if it != "inputs"]
    assert sorted(chain(*flags.values())) == sorted([*settings, "no-prefect"])
    assert flags["Options"] == ["out"]
    assert "exclude" in flags["Columns"]
    assert "cron" in flags["Nightly runs"]


def test_the_help_gives_each_command_a_whole_sentence_under_its_task():
    text = CliRunner().invoke(cli, ["--help"], terminal_width=100).output
    listed = dict(re.findall(r"^  ([a-z-]+) {2,}(.*)", text.partition("Organise:")[2], re.M))
    assert list(listed) == cli.list_commands(None)
    assert [it for it in listed.values() if not re.search(r"\w\.$", it)] == []
