import shutil
from html.parser import HTMLParser

import nbformat
import pytest
from nbclient import NotebookClient

import unsupervised_core as uc
from tests import labelled, needs


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_the_manuals_notebook_runs_from_top_to_bottom_without_ipywidgets(tmp_path, monkeypatch):
    needs.model("sentence-transformers/all-MiniLM-L6-v2")
    for name in ("train.csv", "test.csv"):
        shutil.copy(needs.dataset(f"banking77/{name}"), tmp_path)
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    notebook = nbformat.read(needs.ROOT / "docs/notebook.ipynb", 4)
    hide = "import sys; sys.modules['ipywidgets'] = None"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(hide))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")  # to look at

    outputs = [it for cell in notebook.cells for it in cell.get("outputs", ())]
    assert [it.text for it in outputs if it.output_type == "stream"] == []
    bars, summary, report, hits, *_, assigned = (
        Page(it.data["text/html"]) for it in outputs if "text/html" in it.data
    )
    assert "Embedding" in bars.text
    assert all(it["value"] == it["max"] for tag, it in bars.tags if tag == "progress")
    assert "2,000 items in" in summary.text
    assert "<canvas" in report.tags[0][1]["srcdoc"]
    assert "exchange rate" in hits.text
    assert "confidence" in assigned.text


def test_users_text_stays_text_in_the_summary_and_the_report(once, scheduler, tmp_path):
    store, markup = labelled.labelled(once, scheduler, tmp_path), labelled.CLASSES[0]
    results = uc.open(store).name(0, markup)
    summary = Page(results._repr_html_())
    assert markup in summary.text
    assert {tag for tag, _ in summary.tags} <= {"div", "h4", "table", "tr", "th", "td", "br"}
    path = results.report(tmp_path / "report.html")
    [(tag, attributes)] = Page(path._repr_html_()).tags
    assert (tag, attributes["srcdoc"]) == ("iframe", path.read_text("utf-8"))
    assert "allow-same-origin" not in attributes["sandbox"]
