"""The commands and scripts of docs/labelling.md, run as they stand there."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
from click.testing import CliRunner
from sklearn.metrics import normalized_mutual_info_score

import unsupervised_core as uc
from tests.command import unsupervised
from tests.samples import by_id
from unsupervised_flows.cli import cli

PAGE = (Path(__file__).parents[1] / "docs" / "labelling.md").read_text("utf-8")
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def truth(id):
    return WORDS[int(re.match(r"digit-(\d)/", id)[1])]


def follow(page, monkeypatch):
    """Save the page's scripts, and run its commands. The first, the demo, has its own process."""
    for name, script in re.findall(r"`(\w+\.py)`:\n\n```python\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(script, "utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    for number, (program, *arguments) in enumerate(map(shlex.split, lines)):
        assert program in ("python", "unsupervised")
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(arguments[0], run_name="__main__")
        elif number == 0:
            offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(Path("hub").resolve())}
            unsupervised(*arguments, cwd=".", env=offline)
        else:
            done = CliRunner().invoke(cli, arguments, catch_exceptions=False)
            assert done.exit_code == 0, done.output


def test_the_walk_through_needs_no_download_and_ends_in_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    follow(PAGE, monkeypatch)
    assert float(re.search(r"test items: (.*)", capsys.readouterr().out)[1]) >= 0.85
    assert "from an audit of 300" in Path("digits.html").read_text("utf-8")

    clusters = by_id(uc.open("digits"), "items", "cluster")
    assert len(clusters) == 1797
    assert normalized_mutual_info_score(list(map(truth, clusters)), list(clusters.values())) > 0.7

    table = pd.read_parquet("digits.parquet")
    given, predicted = (table[table["label_source"] == it] for it in ("given", "predicted"))
    assert len(given) == 380
    assert list(given["label"]) == list(map(truth, given["id"]))
    assert set(predicted["split"]) == {"train"}
    assert (predicted["label"] == predicted["id"].map(truth)).mean() >= 0.9
