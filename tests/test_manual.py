"""The commands and scripts of the manual, run as they stand on its pages."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import normalized_mutual_info_score

import unsupervised_core as uc
from tests import needs
from tests.command import unsupervised
from tests.samples import by_id
from unsupervised_flows.cli import cli

pytestmark = pytest.mark.slow

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def truth(id):
    return WORDS[int(re.match(r"digit-(\d)/", id)[1])]


def follow(path, monkeypatch, env=None):
    """Save a page's scripts, run its commands, and print what they print. Return the page."""
    page = (needs.ROOT / "docs" / path).read_text("utf-8")
    for name, script in re.findall(r"`(\w+\.py)`:\n\n```python\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(script, "utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    for program, *arguments in map(shlex.split, lines):
        assert program in ("python", "unsupervised")
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(arguments[0], run_name="__main__")
        elif arguments[0] in ("demo", "run"):  # These start workers, so they get a process.
            done = unsupervised(*arguments, cwd=".", env=env)
            print(done.stderr, done.stdout)
        else:
            done = CliRunner().invoke(cli, arguments, catch_exceptions=False)
            assert done.exit_code == 0, done.output
            print(done.output)
    return page


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    needs.model("sentence-transformers/all-MiniLM-L6-v2")
    for name in ("train.csv", "test.csv"):
        shutil.copy(needs.dataset(f"banking77/{name}"), tmp_path)
    monkeypatch.chdir(tmp_path)
    page = follow("tutorial.md", monkeypatch)
    printed = capsys.readouterr().out
    (tmp_path / "printed.txt").write_text(printed, "utf-8")  # for updating the page

    def wording(text):
        return re.sub(r"\d[\d,.]*", "0", " ".join(text.split()))

    # Numbers, and the lines that quote items or clusters, may differ on another kind of processor.
    shown = "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))
    facts = re.findall(r"^(?:Text:|Ids|Features|Rows|Changes|New|Neigh|Dupl|Tables).*", shown, re.M)
    assert len(facts) >= 10
    assert [it for it in facts if wording(it) not in wording(printed)] == []
    assert "My card hasn't arrived." in printed
    results = uc.open("store")
    assert results.status()["items"] == 13_083
    assert "Card not delivered" in results.table("names")["name"].to_pylist()


def test_the_labelling_guide_needs_no_download_and_ends_in_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    follow("guides/labelling.md", monkeypatch, offline)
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
