import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

import pytest

from tests import needs
from tests.faults import serve
from unsupervised_core import encoders
from unsupervised_core.encoders import models
from unsupervised_core.errors import InputError, ModelError

pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WORKER = """
import json, sys
from unsupervised_core import encoders, types
spec = types.EncoderSpec(**json.loads(sys.argv[1]))
print(encoders.load(spec).encode(["a b"]).tolist(), "torch" in sys.modules)
"""


def worker(spec, **variables):
    command = [sys.executable, "-c", WORKER, json.dumps(asdict(spec))]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | variables, **pipes)


@pytest.fixture
def hub():
    """A port on loopback to stand for the hub. Until it listens, it refuses connections."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        yield server, {"HF_ENDPOINT": f"http://127.0.0.1:{server.getsockname()[1]}"}


def test_a_worker_loads_a_recorded_revision_without_network_or_pytorch(choose, hub):
    spec = choose(needs.model(MINILM), "text")
    server, variables = hub
    server.listen()
    printed, _ = worker(spec, **variables).communicate()
    assert printed.strip() == f"{encoders.load(spec).encode(['a b']).tolist()} False"
    with pytest.raises(BlockingIOError):
        server.accept()
    assert len(spec.revision) == 40
    assert str(Path.home()) + os.sep not in json.dumps(asdict(spec))


def test_offline_without_the_model_the_error_says_what_to_do(choose, hub, tmp_path):
    spec = choose(needs.model(MINILM), "text")
    _, error = worker(spec, **hub[1], HF_HUB_CACHE=str(tmp_path)).communicate()
    assert "ModelError" in error
    assert f"hf download {MINILM}" in error


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    """A hub on loopback with one model, and an empty cache."""
    from huggingface_hub import constants

    files = {"config.json": b"{}", "modules.json": b"[]", "model.safetensors": b"1234"}
    files |= {"pytorch_model.bin": b"a pickle", "modeling.py": b"code"}

    def answer(request):
        path = request.path.partition("?")[0]
        if "/owner/gated/resolve/" in path:
            return 403, {"X-Error-Code": "GatedRepo"}, b""
        if "/owner/absent" in path:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if "/resolve/" in path:
            data = files[Path(path).name]
            return 200, {"X-Repo-Commit": "1" * 40, "ETag": sha256(data).hexdigest()}, data
        tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": "0" * 40} for n in files]
        found = tree if "/tree/" in path else {"id": "owner/name", "sha": "1" * 40}
        return 200, {}, json.dumps(found).encode()

    with serve(answer) as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server


def test_a_model_is_fetched_once_without_its_code_and_in_our_own_progress(mock_hub, capfd):
    steps = []
    model = models.find("owner/name", None, lambda *step: steps.append(step))
    fetched = {file.name for file in model.folder.iterdir()}
    assert fetched == {"config.json", "modules.json", "model.safetensors"}
    assert steps[-1] == ("Downloading name", 4, 4, "bytes")
    assert "Fetching" not in capfd.readouterr().err
    mock_hub.seen.clear()
    assert models.find("owner/name") == model
    assert mock_hub.seen == []


@pytest.mark.parametrize("has_list", [True, False])
def test_a_model_that_is_cached_in_part_is_completed(mock_hub, has_list, monkeypatch):
    folder = models.find("owner/name").folder
    (folder / "modules.json").unlink()
    if not has_list:
        shutil.rmtree(folder.parents[1] / "trees")
        monkeypatch.setattr("huggingface_hub._tree_cache._IN_MEMORY_TREE_CACHE", {})
    assert (models.find("owner/name").folder / "modules.json").read_text() == "[]"


@pytest.mark.parametrize(("name", "cause"), [("gated", "its terms"), ("absent", "no such model")])
def test_a_gated_or_missing_model_is_named_as_such(mock_hub, name, cause):
    with pytest.raises(InputError, match=cause):
        models.find(f"owner/{name}")


def test_workers_that_start_at_once_share_one_graph(tiny_text_model, choose, own_cache):
    spec = choose(tiny_text_model(), "text", precision="float32")
    (graph,) = own_cache.glob("graphs/*/model.onnx")
    graph.write_bytes(b"cut off")
    graph.parent.rename(graph.parent.with_suffix(".partial"))  # as a killed build leaves it
    printed = [process.communicate() for process in [worker(spec), worker(spec)]]
    assert printed[0] == printed[1]
    assert printed[0][0].startswith("[[")
    assert list(own_cache.glob("graphs/*/model.onnx")) == [graph]


def test_a_later_run_stays_at_the_recorded_revision(choose, tiny_text_model, tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cached = tmp_path / "models--owner--name"
    (cached / "refs").mkdir(parents=True)

    def publish(digit):
        shutil.copytree(tiny_text_model(seed=digit), cached / "snapshots" / (str(digit) * 40))
        (cached / "refs/main").write_text(str(digit) * 40)

    publish(1)
    first = choose("owner/name", "text")
    publish(2)
    assert choose("auto", "text", previous=first) == choose("owner/name", "text", previous=first)
    assert choose("auto", "text", previous=first) == first
    assert choose("owner/name", "text").revision == "2" * 40
    assert choose(f"owner/name@{'1' * 40}", "text").fingerprint == first.fingerprint


def test_a_folders_fingerprint_follows_its_weights_not_its_place(tiny_text_model, choose, tmp_path):
    first = choose(tiny_text_model(), "text")
    moved = shutil.copytree(first.name, tmp_path / "moved")
    assert choose(moved, "text").fingerprint == first.fingerprint
    tiny_text_model(seed=1)
    assert choose("auto", "text", previous=first).fingerprint != first.fingerprint
    assert "has changed" in worker(first).communicate()[1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": "{}", "pytorch_model.bin": "x"}, "Pickled weights"),
        ({"config.json": '{"auto_map": {"AutoModel": "own.Model"}}'}, "never run"),
        ({"config.json": "{}", "modules.json": '[{"type": "own.Step", "path": ""}]'}, "never run"),
        (
            {
                "config.json": "{}",
                "modules.json": '[{"type": "sentence_transformers.models.Dense", "path": "2"}]',
            },
            "pickled weights are never loaded",
        ),
        ({"config.json": "{"}, "not JSON"),
        ({"config.json": '{"model_type": "roberta"}'}, "pad_token_id"),
    ],
)
def test_a_folder_with_code_pickles_or_broken_settings_is_refused(choose, tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    if "pytorch_model.bin" not in files:
        (tmp_path / "model.safetensors").write_text("weights")
    with pytest.raises(InputError, match=message):
        choose(tmp_path, "text")


def test_weights_that_are_cut_off_are_named(tiny_text_model, choose):
    file = tiny_text_model() / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ModelError, match=r"model\.safetensors is damaged"):
        choose(file.parent, "text")
