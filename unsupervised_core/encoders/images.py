"""Image encoders: DINOv2 (Oquab et al., 2023), ResNet (He et al., 2016), and raw pixels.

A model sees the whole image. Where its publisher would crop the centre, the image is resized to the
model's input instead, unless the job asks for float32, which runs a model exactly as published.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unsupervised_core.encoders.base import BatchEncoder, ItemEncoder, fingerprint
from unsupervised_core.encoders.models import ModelFiles
from unsupervised_core.modalities.image import AUTO_CONTRAST
from unsupervised_core.types import Arrays, EncoderSpec, Floats

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
PIXELS_SIDE = 32  # at most; smaller images keep their size
REDUCING_GAP = 3.0  # Pillow first shrinks a large photo by whole factors, to 3 times the target
MAX_STRIPS = 8  # more would each be too thin to show anything


def fits(model: ModelFiles) -> bool:
    """Whether the model runs here without PyTorch."""
    config = model.read("config.json")
    if config.get("model_type") == "dinov2":
        return not config.get("use_swiglu_ffn") and config.get("hidden_act", "gelu") == "gelu"
    return config.get("model_type") == "resnet" and config.get("hidden_act", "relu") == "relu"


def read_settings(model: ModelFiles) -> dict[str, Any]:
    """How the publisher wants an image prepared; where it does not say, as for ImageNet."""
    nested = model.read("processor_config.json").get("image_processor", {})
    config = model.read("preprocessor_config.json") or nested

    def side(size: Any) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    size = config.get("size", {"shortest_edge": 256})
    edge, crop = side(size), side(config.get("crop_size", 224))
    if "crop_pct" in config:  # ConvNeXt's processor, which ResNet uses: from 384 on, no crop
        edge, crop = int(edge / config["crop_pct"]) if edge < 384 else 0, edge
    elif config and not config.get("do_center_crop", "crop_size" in config):
        edge, crop = edge if isinstance(size, dict) and "shortest_edge" in size else 0, edge
    normal = {key: config.get(key, usual) for key, usual in IMAGENET.items()}
    if not config.get("do_normalize", True):
        normal = {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}
    return {"edge": edge, "crop": [crop, crop], "resample": config.get("resample", 3), **normal}


def framing(published: Mapping[str, Any], precision: str) -> dict[str, Any]:
    """Settings that replace the publisher's centre crop, unless the job wants it as published."""
    return AUTO_CONTRAST | {"whole": precision == "auto" and published.get("edge") != 0}


def centre(image: Image.Image, edge: int, crop: Sequence[int], resample: int) -> NDArray[np.uint8]:
    """Scale the shorter side to `edge` and cut out the middle; with no edge, squeeze it all in.

    Only the part that is kept gets resampled, so a 10,000 by 20 strip costs no more than a photo.
    """
    box = None
    if edge:
        size, kept = np.array(image.size), np.array(crop)
        scaled = np.maximum(edge * size // size.min(), kept)
        start = (scaled - kept) // 2
        box = (*(start * size / scaled).tolist(), *((start + kept) * size / scaled).tolist())
    return np.asarray(image.resize((crop[0], crop[1]), resample, box, REDUCING_GAP))


def whole(image: Image.Image, size: Sequence[int], resample: int) -> NDArray[np.uint8]:
    """Fit the whole image into `size`, a width and a height.

    Squeezing a panorama into a square would distort its subject beyond recognition. So a long image
    is cut into as many strips as distort it least, and they are stacked like lines of text.
    """
    stretch = image.width * size[1] / (image.height * size[0])
    along, across = (0, 1) if stretch > 1 else (1, 0)
    strips = min(round(max(stretch, 1 / stretch) ** 0.5), MAX_STRIPS, size[across])
    parts = []
    for strip in range(strips):
        box: Any = [0, 0, *image.size]
        box[along::2] = (image.size[along] * end / strips for end in (strip, strip + 1))
        shape: Any = [*size]
        shape[across] = (size[across] + strip) // strips  # which add up to the whole side
        parts.append(np.asarray(image.resize(tuple(shape), resample, tuple(box), REDUCING_GAP)))
    return np.concatenate(parts, axis=along)


def image_encoder(settings: Mapping[str, Any], run: Callable[[Floats], Any]) -> BatchEncoder:
    """`run` maps a normalised (1, 3, height, width) image to its vector."""
    mean, spread = (np.reshape(settings[key], (-1, 1, 1)) for key in IMAGENET)
    gain, shift = (1 / (255 * spread)).astype(np.float32), (mean / spread).astype(np.float32)
    edge, *target = (settings[key] for key in ("edge", "crop", "resample"))

    def encode(image: Image.Image) -> Any:
        pixels = whole(image, *target) if settings.get("whole") else centre(image, edge, *target)
        planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
        return run((planes * gain - shift)[None]).ravel()

    return ItemEncoder(encode)


def describe_pixels(sample: Sequence[Image.Image], kept: EncoderSpec | None = None) -> EncoderSpec:
    sides = [kept.settings["side"]] if kept else [max(image.size) for image in sample]
    side = min(PIXELS_SIDE, max(sides, default=PIXELS_SIDE))
    settings = {"family": "pixels", "side": side, **AUTO_CONTRAST}
    return EncoderSpec(
        name="pixels",
        description=f"raw pixels, {side} by {side}",
        metric="euclidean",
        fingerprint=fingerprint(settings),
        dims=3 * side * side,
        task_rows=512,
        settings=settings,
    )


def load(spec: EncoderSpec, arrays: Arrays) -> BatchEncoder:
    """The encoder `pixels`: the whole image at a small size, each channel from 0 to 1."""
    shrink = partial(
        centre, edge=0, crop=[spec.settings["side"]] * 2, resample=Image.Resampling.BILINEAR
    )
    return ItemEncoder(lambda image: np.divide(shrink(image).ravel(), 255, dtype=np.float32))
