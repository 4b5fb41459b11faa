import re

import pytest

from tests.mails import NOTICE, messages
from tests.samples import Words, write_csv
from unsupervised_core.pipeline.summary import summarise
from unsupervised_flows.artifacts import as_markdown
from unsupervised_flows.terminal import ProgressBars, show_summary


def test_the_terminal_shows_the_boilerplate_and_prefect_only_counts_it(run, tmp_path, capsys):
    # Each text is longer than an example shows, so the passage can come only from the list.
    texts = [f"{text}{' .' * 150} {NOTICE}" for text in messages(30)]
    results = run(write_csv(tmp_path / "in.csv", text=texts), features=Words(), text_column="text")
    show_summary(results, "store")
    assert "100.0% The contents of this letter" in " ".join(capsys.readouterr().out.split())
    page = as_markdown(summarise(results))
    assert "30 texts embedded without their boilerplate" in page
    assert "letter" not in page


@pytest.mark.parametrize(("is_terminal", "kept"), [("1", ["Slow"]), ("0", ["Quick", "Slow"])])
def test_a_terminal_keeps_the_bars_of_slow_steps_and_a_log_all(
    is_terminal, kept, monkeypatch, capsys
):
    now = 0
    monkeypatch.setenv("TTY_COMPATIBLE", is_terminal)
    monkeypatch.setattr("rich.console.monotonic", lambda: now)
    bars = ProgressBars()  # It is not entered, so only the bars that stay are printed.
    for step, seconds in ("Quick", 0.1), ("Slow", 5), ("Next", 0):
        bars(step, 5, 10)
        now += seconds
    assert re.findall(r"Quick|Slow", capsys.readouterr().err) == kept
