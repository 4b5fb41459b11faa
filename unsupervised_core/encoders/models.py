"""A model's files, from the Hugging Face hub or from a folder, at one revision."""

import hashlib
import json
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from unsupervised_core.errors import InputError, ModelError, UnsupervisedError
from unsupervised_core.types import EncoderSpec, Progress, no_progress

# Settings, vocabularies and safetensors: never code, and never a pickle.
PATTERNS = (
    "*.json",
    "*.txt",
    "*.model",
    "model.safetensors",
    "model-*.safetensors",
    "[0-9]_*/model.safetensors",
)
HUB_TIMEOUT = 10  # seconds; a firewall that drops packets must not look like a hang


@dataclass(frozen=True)
class ModelFiles:
    """A model on this machine."""

    source: str  # a name on the hub, or an absolute path
    revision: str  # the hub's commit, or a digest of the files
    folder: Path

    @property
    def label(self) -> str:
        return Path(self.source).name

    @property
    def weights(self) -> int:
        """Their number, if they are stored in float32."""
        return sum(file.stat().st_size for file in _weights(self.folder)) // 4

    def read(self, name: str) -> Any:
        """A JSON file of the model; empty if there is none."""
        file = self.folder / name
        try:
            return json.loads(file.read_bytes()) if file.is_file() else {}
        except ValueError as error:
            raise InputError(f"{file} is not JSON: {error}.") from None

    def tokenizer(self) -> Any:
        """The model's `tokenizers.Tokenizer`, which neither pads nor truncates."""
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        except Exception as error:  # the library raises nothing narrower
            raise InputError(f"{self.source}/tokenizer.json is unusable: {error}.") from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer


def find(source: str, revision: str | None = None, progress: Progress = no_progress) -> ModelFiles:
    """Locate a folder, or download a hub model unless it is cached. Then the hub is not asked."""
    folder = Path(source)
    if not folder.is_absolute():
        folder = _download(source, revision, progress)
        revision = folder.name
    elif folder.is_dir():
        files = {file for pattern in (*PATTERNS, "[0-9]_*/*.json") for file in folder.glob(pattern)}
        revision = digest(sorted(files))
    else:
        raise ModelError(f"The model folder {source} is missing. Every worker needs it there.")
    if not _weights(folder) or not (folder / "config.json").is_file():
        raise InputError(
            f"{source} has no config.json with model.safetensors beside it. Pickled weights "
            "(.bin, .pt) are never loaded, since they can run code. Give --features a model "
            "in safetensors, or an .onnx file."
        )
    return ModelFiles(source, revision, folder)


def check_unchanged(model: ModelFiles, spec: EncoderSpec) -> None:
    if model.revision != spec.revision:
        raise ModelError(
            f"{model.source} has changed since the store's features were made. "
            "Run the job again to remake them, or put the earlier model back."
        )


def digest(files: Iterable[Path]) -> str:
    """The revision of a model that is only files."""
    total = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()[:40]


def _download(name: str, revision: str | None, progress: Progress) -> Path:
    import httpx2

    with warnings.catch_warnings():  # The hub's tqdm would ask a notebook's user for ipywidgets.
        warnings.filterwarnings("ignore", "IProgress not found")
        import huggingface_hub as hub
        from huggingface_hub.utils import disable_progress_bars

    # The hub's client locks each file, so processes that ask at once download it once.
    snapshot = partial(hub.snapshot_download, name, allow_patterns=list(PATTERNS))
    cached = None
    with suppress(OSError, ValueError, hub.errors.CachedRepoTreeNotFoundError):
        cached = Path(str(snapshot(revision=revision, local_files_only=True)))
        # Only the repository's list of files shows that another program left none of them out.
        hub.get_cached_repo_tree(name, revision=cached.name)
        return cached
    step = f"Downloading {Path(name).name}"
    try:
        hub.model_info(name, revision=revision, timeout=HUB_TIMEOUT)
        progress(step, 0, None, "bytes")
        with disable_progress_bars():
            folder = Path(str(snapshot(revision=revision)))
    except (OSError, ValueError, httpx2.HTTPError) as error:
        if cached and _weights(cached):
            return cached
        raise _unfetched(name, revision, error) from None
    size = sum(file.stat().st_size for file in _weights(folder))
    progress(step, size, size, "bytes")
    return folder


def _weights(folder: Path) -> list[Path]:
    return list(folder.glob("model*.safetensors"))


def _unfetched(name: str, revision: str | None, error: Exception) -> UnsupervisedError:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return InputError(
            f"--features: {name} is a gated model. Accept its terms on its page of the Hugging "
            "Face hub, and set HF_TOKEN."
        )
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        at = f" at revision {revision}" if revision else ""
        return InputError(
            f'--features: "{name}"{at} is no folder or file, and the Hugging Face hub offers '
            "no such model. Check the spelling; for a private model, set HF_TOKEN."
        )
    cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    return ModelError(
        f"The model {name} is not cached and could not be downloaded ({cause}). Connect "
        f"once; or run `hf download {name} --local-dir FOLDER` elsewhere and pass "
        "--features FOLDER. The features word2vec (text) and pixels (images) need no download."
    )
