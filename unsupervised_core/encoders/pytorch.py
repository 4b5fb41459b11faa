"""Any other Hugging Face or timm model, through the `torch` extra, on the CPU or a GPU."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from unsupervised_core.encoders import images
from unsupervised_core.encoders.base import BatchEncoder, Embeddings, WindowedEncoder, probe_items
from unsupervised_core.encoders.models import ModelFiles
from unsupervised_core.engine import devices
from unsupervised_core.errors import InputError, ModelError
from unsupervised_core.extras import install_command
from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Arrays, Floats

SAFE: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
# Left open, a config.json could name an attention kernel on the hub, which is code too.
WEIGHTS: dict[str, Any] = {
    "use_safetensors": True,
    "dtype": "float32",
    "attn_implementation": "eager",
}
MAX_ASPECT = 8  # processors scale the shorter side first, which would blow a thin strip up
DEVICE_BATCH = 64  # items of one call on a GPU. On the CPU each goes alone, so none sways another.


def open_model(model: ModelFiles, settings: Mapping[str, Any]) -> BatchEncoder:
    device, probes = devices.current(), probe_items(settings["kind"])
    try:
        import torch

        from unsupervised_core.encoders import accelerated

        if not device:
            torch.set_num_threads(1)
        makers: dict[Any, Any] = {
            ("torch", "text"): _TextEncoder,
            ("torch", "image"): _image_encoder,
            ("onnx", "text"): accelerated.SentenceBatches,
            ("onnx", "image"): accelerated.image_batches,
        }
        encoder = makers[settings["engine"], settings["kind"]](model, settings)
        encoder.network.calibrate(partial(encoder.encode, probes))
        encoder.encode(probes[:1])  # A model for speech fails only here.
    except ImportError as error:
        raise InputError(
            f"{model.source} runs on PyTorch, and {error.name or 'a library for it'} is missing. "
            f"Install the extra on every worker: {install_command('torch')}"
        ) from None
    except Exception as error:  # three libraries, each with errors of its own
        where = f" on {device.name}, so give --device cpu" if device else ""
        raise ModelError(f"{model.source} does not work as an encoder{where}: {error}") from error
    return encoder


class _TextEncoder(WindowedEncoder):
    def __init__(self, model: ModelFiles, settings: Mapping[str, Any]) -> None:
        from sentence_transformers import SentenceTransformer

        from unsupervised_core.engine.devices.network import Network

        super().__init__(settings)
        _silence_logging()
        self._network = SentenceTransformer(
            str(model.folder), device="cpu", model_kwargs=dict(WEIGHTS), **SAFE
        )
        self._prefix, self._limit = settings["prefix"], settings["max_tokens"]
        self._network.max_seq_length = self._limit
        self._lock = threading.Lock()  # each call changes the tokenizer's settings
        tokenizer = self._network.tokenizer
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none
        self.network = Network(self._network, self._forward)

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
        texts, size = np.array(windows, object), DEVICE_BATCH if self.network.accelerator else 1
        order = np.argsort(list(map(len, windows)), kind="stable")  # so that little is padded
        with self._lock:
            parts = [self.network(texts=texts[order[it]]) for it in spans(len(order), size)]
        return np.concatenate(parts)[np.argsort(order)]

    def _forward(self, model: Any, texts: Any) -> Any:
        options = {"prompt": self._prefix, "batch_size": len(texts), "show_progress_bar": False}
        return model.encode(list(texts), convert_to_tensor=True, **options)


class ImageBatches(BatchEncoder):
    """`prepare` turns an image into the network's inputs, each as a batch of one."""

    def __init__(self, prepare: Callable[[Image.Image], Arrays], network: Any) -> None:
        self._prepare, self.network = prepare, network
        self.batch_size = DEVICE_BATCH if network.accelerator else 1

    def prepare(self, item: Image.Image) -> Arrays:
        return self._prepare(item)

    def embed(self, batch: Sequence[Arrays]) -> Embeddings:
        vectors = []
        # Some processors keep an image's proportions.
        for _, group in groupby(batch, lambda it: [array.shape for array in it.values()]):
            items = list(group)
            for some in (items[it] for it in spans(len(items), self.batch_size)):
                inputs = {name: np.concatenate([it[name] for it in some]) for name in some[0]}
                vectors.append(self.network(**inputs))
        return Embeddings(np.concatenate(vectors))


def _image_encoder(model: ModelFiles, settings: Mapping[str, Any]) -> ImageBatches:
    whole, is_timm = settings.get("whole", False), "pretrained_cfg" in model.read("config.json")
    process, network = (_timm if is_timm else _transformers)(model, whole)

    def prepare(image: Image.Image) -> Arrays:
        width, height = (min(side, MAX_ASPECT * min(image.size)) for side in image.size)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        box = None if whole else (left, top, left + width, top + height)
        return process(image.resize((width, height), box=box))

    return ImageBatches(prepare, network)


def _timm(model: ModelFiles, whole: bool) -> tuple[Callable[[Any], Arrays], Any]:
    import timm

    from unsupervised_core.engine.devices.network import Network

    (model.folder / "model.safetensors").stat()  # without it, timm would turn to a pickle
    network = timm.create_model(f"local-dir:{model.folder}", pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(network)
    prepare = timm.data.create_transform(**config | ({"crop_pct": 1.0} if whole else {}))

    def process(image: Any) -> Arrays:
        if whole:
            size = config["input_size"][:0:-1]  # from channels, height and width
            image = Image.fromarray(images.whole(image, size, Image.Resampling.BICUBIC))
        return {"x": prepare(image)[None].numpy()}

    return process, Network(network, lambda network, x: network(x))


def _transformers(model: ModelFiles, whole: bool) -> tuple[Callable[[Any], Arrays], Any]:
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    _silence_logging()
    prepare = AutoImageProcessor.from_pretrained(model.folder, backend="pil", **SAFE)
    options: dict[str, Any] = {"return_tensors": "np", "input_data_format": "channels_last"}
    crops = any(getattr(prepare, name, None) for name in ("do_center_crop", "crop_pct"))
    published = images.read_settings(model) if whole and crops else None
    if published:
        options |= {"do_resize": False, "do_center_crop": False}

    def process(image: Any) -> Arrays:
        if published:
            image = Image.fromarray(images.whole(image, published["crop"], published["resample"]))
        return dict(prepare(image, **options))

    return process, vision_network(model)


def vision_network(model: ModelFiles, fast: bool = False, unit: bool = False) -> Any:
    """With `unit`, the vectors have length 1."""
    from torch.nn.functional import normalize

    from unsupervised_core.engine.devices.network import Network

    loaded, report = pretrained(model, fast)
    # A classifier's checkpoint has no pooler, and transformers then makes a random one.
    trained_pooler = not any("pooler" in name for name in report["missing_keys"])

    def forward(network: Any, **inputs: Any) -> Any:
        # CLIP and the like read text too.
        result = getattr(network, "get_image_features", network)(**inputs)
        if trained_pooler and result.get("pooler_output") is not None:
            return result.pooler_output.flatten(1)
        hidden = result.last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden.mean(axis=(2, 3))

    return Network(
        loaded, (lambda it, **x: normalize(forward(it, **x).float())) if unit else forward
    )


def pretrained(model: ModelFiles, fast: bool = False) -> tuple[Any, Any]:
    """The model and the report of its loading. `fast` asks for PyTorch's fused attention."""
    from transformers import AutoModel

    _silence_logging()
    load = partial(AutoModel.from_pretrained, model.folder, output_loading_info=True, **SAFE)
    if fast:
        with suppress(ValueError):  # This architecture has none.
            return load(**WEIGHTS | {"attn_implementation": "sdpa"})
    return load(**WEIGHTS)


def _silence_logging() -> None:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
