import pytest
from click.testing import CliRunner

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
