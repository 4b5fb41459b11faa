"""A user's own ONNX file, for texts, images or rows of numbers. Its weights are never rounded.

Images are prepared as a `preprocessor_config.json` beside the file says, else as for ImageNet. A
uint8 input gets raw bytes, and a one-channel input grey from 0 to 1. Texts are tokenised by a
`tokenizer.json` beside it, unless the graph takes strings. The vector is the first of
`VECTOR_OUTPUTS` that the graph has, else its first output, averaged over tokens or positions.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unsupervised_core.encoders import given, images, models, sentences
from unsupervised_core.encoders.base import BatchEncoder, ItemEncoder, fingerprint
from unsupervised_core.encoders.sessions import open_session
from unsupervised_core.errors import InputError, ModelError
from unsupervised_core.modalities import modality_of
from unsupervised_core.types import Arrays, EncoderSpec, Layout

VECTOR_OUTPUTS = ("sentence_embedding", "text_embeds", "image_embeds", "embedding", "embeddings")
TOKEN_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}
CHANNELS = (1, 3)


class OnnxNetwork:
    """A graph that is run on one item at a time, since it may let a batch sway its result."""

    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            self._session = open_session(file)
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            raise InputError(f"--features: ONNX Runtime cannot load {file}: {error}") from None
        self.inputs = {entry.name: entry for entry in self._session.get_inputs()}
        names = [entry.name for entry in self._session.get_outputs()]
        self._output = next((name for name in VECTOR_OUTPUTS if name in names), names[0])

    def __call__(self, **item: Any) -> Any:
        """Run on one item's inputs. Neither they nor the result have a batch axis."""
        try:
            feed = {name: _batch(item[name], entry) for name, entry in self.inputs.items()}
            return np.asarray(self._session.run([self._output], feed)[0], np.float32)[0]
        except Exception as error:
            raise ModelError(f"{self.file} does not run on this input: {error}") from None

    def refuse(self, wanted: str) -> InputError:
        found = ", ".join(f"{e.name} {e.type} {e.shape}" for e in self.inputs.values())
        return InputError(f"--features: {self.file} takes {found}, but this input needs {wanted}.")


def _batch(value: Any, entry: Any) -> Any:
    kind = entry.type.removeprefix("tensor(").removesuffix(")")
    dtype = {"float": "float32", "string": "object"}.get(kind, kind)
    size = entry.shape[0] if entry.shape and isinstance(entry.shape[0], int) else 1
    return np.array([value] * size, dtype)


def describe(
    file: Path, layout: Layout, sample: Sequence[Any], previous: EncoderSpec | None, precision: str
) -> EncoderSpec:
    network, model, modality = OnnxNetwork(file), _model(file), modality_of(layout)
    settings: dict[str, Any] = {"family": "onnx", "kind": layout.kind}
    first, *others = network.inputs.values()
    if modality.is_visual:
        if others or len(first.shape) != 4 or not {first.shape[1], first.shape[3]} & {*CHANNELS}:
            raise network.refuse("one input of images, (batch, 3, height, width) or channels last")
        settings |= _image_settings(model, first)
        settings |= images.framing(settings, precision)
    elif modality.is_record:
        settings["columns"] = given.numeric_columns(layout, file.name)
        width = given.describe(layout, sample).dims
        if others or len(first.shape) != 2 or _fixed(first.shape[1], width) != width:
            raise network.refuse(f"one input of the shape (batch, {width})")
    elif "input_ids" in network.inputs and network.inputs.keys() <= TOKEN_INPUTS:
        if not (model.folder / "tokenizer.json").is_file():
            raise InputError(f"--features: put the model's tokenizer.json beside {file}.")
        settings |= sentences.read_settings(model)
        settings["max_tokens"] = _fixed(first.shape[-1], settings["max_tokens"])
    elif others or first.type != "tensor(string)":
        raise network.refuse("input_ids, or one input of strings")
    if previous and previous.fingerprint == fingerprint(model.revision, settings):
        return previous
    if not sample:
        raise InputError(f"The input has no usable item to try {file.name} on. Mend the input.")
    return EncoderSpec(
        name=str(file),
        description=f"the ONNX model {file.name}",
        metric="euclidean" if modality.is_record else "cosine",
        fingerprint=fingerprint(model.revision, settings),
        dims=_encoder(network, model, settings).encode(sample[:1]).shape[1],
        task_rows=16 if modality.is_visual else 8192 if modality.is_record else 256,
        revision=model.revision,
        settings=settings,
    )


def load(spec: EncoderSpec, arrays: Arrays) -> BatchEncoder:
    file = Path(spec.name)
    if not file.is_file():
        raise ModelError(f"The model {file} is missing. Every worker needs it there.")
    network, model = OnnxNetwork(file), _model(file)
    models.check_unchanged(model, spec)
    return _encoder(network, model, spec.settings)


def _model(file: Path) -> models.ModelFiles:
    """The file with what belongs to it. On the hub, exports lie in a folder `onnx` of the model."""
    import onnx

    folder = file.parent
    if folder.name == "onnx" and not (folder / "config.json").exists():
        folder = folder.parent if (folder.parent / "config.json").exists() else folder
    tensors = onnx.load(file, load_external_data=False).graph.initializer
    outside = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    parts = [file, *(file.parent / name for name in sorted(outside))]
    parts += folder.glob("tokenizer.json")
    return models.ModelFiles(str(file), models.digest(parts), folder)


def _fixed(size: Any, otherwise: Any) -> Any:
    return size if isinstance(size, int) else otherwise


def _image_settings(model: models.ModelFiles, entry: Any) -> dict[str, Any]:
    settings = images.read_settings(model)
    last = entry.shape[1] not in CHANNELS
    channels, height, width = (entry.shape[axis] for axis in ((3, 1, 2) if last else (1, 2, 3)))
    usual = settings["crop"][0]
    crop = [_fixed(width, usual), _fixed(height, usual)]
    settings |= {"edge": settings["edge"] * max(crop) // usual, "crop": crop}
    if entry.type == "tensor(uint8)":
        settings |= {"image_mean": [0.0], "image_std": [1 / 255]}
    elif channels == 1 and not model.read("preprocessor_config.json"):
        settings |= {"image_mean": [0.0], "image_std": [1.0], "edge": 0}
    return settings | {"channels_last": last, "grey": channels == 1}


def _encoder(
    network: OnnxNetwork, model: models.ModelFiles, settings: Mapping[str, Any]
) -> BatchEncoder:
    name, first = next(iter(network.inputs.items()))

    def on_tokens(texts: Any) -> Any:
        length = texts.shape[1]
        padding = (0, _fixed(first.shape[-1], length) - length)
        mask = np.pad(np.ones(length, np.int64), padding)
        others = {"attention_mask": mask, "token_type_ids": 0 * mask}
        results = np.array([network(input_ids=np.pad(ids, padding), **others) for ids in texts])
        return results[:, :length] if results.ndim == 3 else results

    def on_image(image: Any) -> Any:
        planes = image[0].mean(axis=0, keepdims=True) if settings["grey"] else image[0]
        planes = planes.round() if first.type == "tensor(uint8)" else planes
        last = settings["channels_last"]
        result = network(**{name: planes.transpose(1, 2, 0) if last else planes})
        # A map of features or a row of tokens is averaged over its positions.
        axes = (1, 2) if result.ndim == 3 and not last else tuple(range(result.ndim - 1))
        return result.mean(axis=axes)

    def on_numbers(item: Any) -> Any:
        return network(**{name: given.numbers_of(item, settings["columns"])}).ravel()

    def on_string(text: str) -> Any:
        return network(**{name: [text] if len(first.shape) == 2 else text}).ravel()

    if "crop" in settings:
        return images.image_encoder(settings, on_image)
    if "max_tokens" in settings:
        return sentences.SentenceEncoder(model, settings, on_tokens)
    return ItemEncoder(on_numbers if "columns" in settings else on_string, BatchEncoder.batch_size)
