"""Any other Hugging Face or timm model, through the `torch` extra."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PIL import Image
from tokenizers import Tokenizer

from unsupervised_core.encoders import images
from unsupervised_core.encoders.base import BatchEncoder, ItemEncoder, WindowedEncoder, probe_items
from unsupervised_core.encoders.models import ModelFiles
from unsupervised_core.errors import InputError, ModelError
from unsupervised_core.extras import install_command
from unsupervised_core.types import Floats

SAFE: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
# Left open, a config.json could name an attention kernel on the hub, which is code too.
WEIGHTS: dict[str, Any] = {
    "use_safetensors": True,
    "dtype": "float32",
    "attn_implementation": "eager",
}
MAX_ASPECT = 8  # processors scale the shorter side first, which would blow a thin strip up


def open_model(model: ModelFiles, settings: Mapping[str, Any]) -> BatchEncoder:
    try:
        import torch

        torch.set_num_threads(1)
        encoder = (_TextEncoder if settings["kind"] == "text" else _image_encoder)(model, settings)
        encoder.encode(probe_items(settings["kind"])[:1])  # A model for speech fails only here.
    except ImportError as error:
        raise InputError(
            f"{model.source} runs on PyTorch, and {error.name or 'a library for it'} is missing. "
            f"Install the extra on every worker: {install_command('torch')}"
        ) from None
    except Exception as error:  # three libraries, each with errors of its own
        raise ModelError(f"{model.source} does not work as an encoder: {error}") from error
    return encoder


class _TextEncoder(WindowedEncoder):
    """One window a call, so that padding cannot sway a vector."""

    def __init__(self, model: ModelFiles, settings: Mapping[str, Any]) -> None:
        from sentence_transformers import SentenceTransformer

        super().__init__(settings)
        _quieten()
        self._network = SentenceTransformer(
            str(model.folder), device="cpu", model_kwargs=dict(WEIGHTS), **SAFE
        )
        self._prefix, self._limit = settings["prefix"], settings["max_tokens"]
        self._network.max_seq_length = self._limit
        self._lock = threading.Lock()  # each call changes the tokenizer's settings
        tokenizer = self._network.tokenizer
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none

    def tokenizer(self) -> Tokenizer:
        with self._lock:
            copy = Tokenizer.from_str(self._network.tokenizer.backend_tokenizer.to_str())
        copy.no_padding()
        copy.no_truncation()
        return copy

    def split(self, text: str) -> list[tuple[str, int]]:
        tokenizer = self._network.tokenizer
        with self._lock:
            if len(tokenizer(self._prefix + text, verbose=False)["input_ids"]) <= self._limit:
                return [(text, 1)]
            room = max(1, self._limit - len(tokenizer(self._prefix.rstrip())["input_ids"]))
            ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
            first, *later = (ids[at : at + room] for at in range(0, len(ids) or 1, room))
            # The library takes only strings, and cuts the first window itself.
            return [(text, len(first) or 1), *((tokenizer.decode(it), len(it)) for it in later)]

    def embed_windows(self, windows: Sequence[str]) -> Floats:
        with self._lock:
            return self._network.encode(
                list(windows), prompt=self._prefix, batch_size=1, show_progress_bar=False
            )


def _image_encoder(model: ModelFiles, settings: Mapping[str, Any]) -> BatchEncoder:
    import torch

    whole = settings.get("whole", False)
    run = (_timm if "pretrained_cfg" in model.read("config.json") else _transformers)(model, whole)

    def encode(image: Image.Image) -> Floats:
        width, height = (min(side, MAX_ASPECT * min(image.size)) for side in image.size)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        box = None if whole else (left, top, left + width, top + height)
        with torch.inference_mode():
            return run(image.resize((width, height), box=box)).ravel().numpy()

    return ItemEncoder(encode)


def _timm(model: ModelFiles, whole: bool) -> Callable[[Any], Any]:
    import timm

    (model.folder / "model.safetensors").stat()  # without it, timm would turn to a pickle
    network = timm.create_model(f"local-dir:{model.folder}", pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(network)
    prepare = timm.data.create_transform(**config | ({"crop_pct": 1.0} if whole else {}))

    def run(image: Any) -> Any:
        if whole:
            size = config["input_size"][:0:-1]  # from channels, height and width
            image = Image.fromarray(images.whole(image, size, Image.Resampling.BICUBIC))
        return network(prepare(image)[None])

    return run


def _transformers(model: ModelFiles, whole: bool) -> Callable[[Any], Any]:
    from transformers import AutoModel
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    _quieten()
    prepare = AutoImageProcessor.from_pretrained(model.folder, backend="pil", **SAFE)
    network, report = AutoModel.from_pretrained(
        model.folder, output_loading_info=True, **WEIGHTS, **SAFE
    )
    # A classifier's checkpoint has no pooler, and transformers then makes a random one.
    trained_pooler = not any("pooler" in name for name in report["missing_keys"])
    forward = getattr(network, "get_image_features", network)  # CLIP and the like read text too
    options: dict[str, Any] = {"return_tensors": "pt", "input_data_format": "channels_last"}
    crops = any(getattr(prepare, name, None) for name in ("do_center_crop", "crop_pct"))
    published = images.read_settings(model) if whole and crops else None
    if published:
        options |= {"do_resize": False, "do_center_crop": False}

    def run(image: Any) -> Any:
        if published:
            image = Image.fromarray(images.whole(image, published["crop"], published["resample"]))
        result = forward(**prepare(image, **options))
        if trained_pooler and result.get("pooler_output") is not None:
            return result.pooler_output
        hidden = result.last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden.mean(axis=(2, 3))

    return run


def _quieten() -> None:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
