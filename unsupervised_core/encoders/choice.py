"""Resolves a job's `--features` to an encoder, before anything is written.

`auto` keeps the store's encoder, and for a new store takes the modality's default. MiniLM knows
only English, so if many of a first run's texts are in other languages, it takes a multilingual
model instead.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from unsupervised_core.encoders import given, models, objects, table, word2vec
from unsupervised_core.encoders.base import WINDOWS, check_dims
from unsupervised_core.errors import InputError, ModelError
from unsupervised_core.job import DISTILLED, Job
from unsupervised_core.modalities import Modality, modality_of
from unsupervised_core.modalities.text.boilerplate import find_boilerplate
from unsupervised_core.modalities.text.cleaning import Cleaner
from unsupervised_core.modalities.text.language import CHARACTERS, many_foreign
from unsupervised_core.sources.files.selection import KIND_OF_FEATURES
from unsupervised_core.types import Encoder, EncoderSpec, Layout, Progress, no_progress

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PUBLISHED = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "dinov2": "facebook/dinov2-small",
    "resnet": "microsoft/resnet-50",
    "siglip": "google/siglip-base-patch16-224",
}
# The built-in encoders, with the modalities that each takes.
BUILT_IN = {it: [kind] for it, kind in KIND_OF_FEATURES.items()} | {"none": ["table", "vector"]}
ADVICE = f", which knows only English; for these texts use --features {MULTILINGUAL}"


def choose(
    job: Job,
    layout: Layout,
    sample: Sequence[Any],
    previous: EncoderSpec | None = None,
    progress: Progress = no_progress,
) -> EncoderSpec:
    """Resolve `job.features`, and download and build what it needs.

    `sample` holds some of the input's values, and `previous` is the spec of the store's last run.
    """
    modality, wanted = modality_of(layout), job.features
    if isinstance(wanted, str):
        wanted = _automatic(modality, sample, previous) if wanted == "auto" else _resolved(wanted)
    if not isinstance(wanted, str):
        return check_dims(objects.describe(wanted, layout, sample, previous))
    previous = previous if previous and previous.name == wanted else None
    spec = check_dims(_by_name(wanted, job, layout, sample, previous, progress))
    if "max_tokens" not in spec.settings:
        return spec
    # The preparation's fingerprint covers this, since it changes the vectors of long texts only.
    return replace(spec, settings={**spec.settings, "windows": WINDOWS})


def check_language(
    spec: EncoderSpec,
    job: Job,
    layout: Layout,
    texts: Sequence[str],
    is_new_store: bool,
    progress: Progress = no_progress,
) -> EncoderSpec:
    """Correct a choice by cleaned texts from the whole input, of which `choose` saw the start."""
    if spec.settings["family"] == "distilled":
        from unsupervised_core.encoders import distilled

        teacher, job = distilled.teacher_of(spec), _teacher_job(job, spec.name)
        teacher = check_language(teacher, job, layout, texts, is_new_store, progress)
        return distilled.describe(spec.name, teacher, spec if spec.dims else None)
    is_open = is_new_store and job.features == "auto"
    if is_open and many_foreign(texts) != (spec.name == MULTILINGUAL):
        return choose(job, layout, texts, None, progress)
    return _with_advice(spec, lambda: texts)


def _teacher_job(job: Job, name: str) -> Job:
    return job.model_copy(update={"features": name.partition(":")[2] or "auto"})


def _with_advice(spec: EncoderSpec, texts: Callable[[], Sequence[str]]) -> EncoderSpec:
    if PUBLISHED.get(spec.name, spec.name) != PUBLISHED["minilm"]:
        return spec
    advice = ADVICE if many_foreign(texts()) else ""
    return replace(spec, description=spec.description.removesuffix(ADVICE) + advice)


def _cleaned(sample: Sequence[str]) -> list[str]:
    cleaner = Cleaner(list(find_boilerplate(dict.fromkeys(sample))))
    return [cleaner.beginning(text, CHARACTERS) for text in sample]


def _by_name(
    name: str,
    job: Job,
    layout: Layout,
    sample: Sequence[Any],
    previous: EncoderSpec | None,
    progress: Progress,
) -> EncoderSpec:
    family = name.partition(":")[0]
    if family in BUILT_IN and layout.kind not in BUILT_IN[family]:
        raise _mismatch(name, layout)
    if family == "distilled":
        from unsupervised_core.encoders import distilled

        last = distilled.teacher_of(previous) if previous else None
        teacher = choose(_teacher_job(job, name), layout, sample, last, progress)
        return distilled.describe(name, teacher, None if job.refit else previous)
    if name == "none":
        return given.describe(layout, sample)
    if name in ("table", "word2vec"):
        fresh = table.describe(layout) if name == "table" else word2vec.describe()
        keep = previous and not job.refit and previous.settings == fresh.settings
        return previous if previous and keep else fresh
    if name == "pixels":
        from unsupervised_core.encoders.images import describe_pixels

        return describe_pixels(sample, None if job.refit else previous)
    if name.lower().endswith(".onnx"):
        from unsupervised_core.encoders import onnx_file

        return onnx_file.describe(Path(name), layout, sample, previous, job.precision)
    try:
        spec = _pretrained(name, job, layout, previous, progress)
    except (InputError, ModelError) as error:
        if (job.features, name, previous) != ("auto", MULTILINGUAL, None):
            raise
        why = "Many of the texts are not English, so they get a multilingual model"
        raise ModelError(f"{why} (--features minilm overrules that). {error}") from None
    if previous and previous.fingerprint == spec.fingerprint and not job.refit:
        return replace(spec, description=previous.description)
    return _with_advice(spec, lambda: _cleaned(sample))


def _automatic(
    modality: Modality, sample: Sequence[Any], previous: EncoderSpec | None
) -> str | Encoder:
    if previous is None:
        default = modality.default_encoder()
        return MULTILINGUAL if default == "minilm" and many_foreign(_cleaned(sample)) else default
    if previous.settings["family"] != "object":
        return previous.name
    if (same := objects.default_object(modality, previous)) is None:
        raise InputError(
            f"The store's features were made by {previous.description}. Pass it again as "
            "`features`, or choose other features with --features."
        )
    return same


def _resolved(wanted: str) -> str:
    """A built-in name, an absolute path, or a name on the hub; each also after `distilled:`."""
    if wanted.startswith(DISTILLED):
        return DISTILLED + _resolved(wanted.removeprefix(DISTILLED))
    if wanted.lower() in BUILT_IN:
        return wanted.lower()
    path = Path(os.path.expanduser(wanted))  # noqa: PTH111
    if path.is_dir() or (path.is_file() and path.suffix.lower() == ".onnx"):
        return str(path.absolute())
    if path.exists():
        raise InputError(f"--features takes a model's folder or an .onnx file, not {wanted}.")
    if wanted.startswith((".", "~")) or path.is_absolute() or path.suffix.lower() == ".onnx":
        raise InputError(f"--features names {wanted}, which does not exist.")
    if "/" not in wanted:
        close = get_close_matches(wanted, BUILT_IN, n=1)
        raise InputError(
            f'--features cannot be "{wanted}". '
            + (f"Did you mean {close[0]}? " if close else "")
            + f"Choose from {', '.join(sorted(BUILT_IN))}; or give a folder, an .onnx file, or a "
            f"Hugging Face name with its owner, such as {PUBLISHED['minilm']}."
        )
    return wanted


def _pretrained(
    name: str, job: Job, layout: Layout, previous: EncoderSpec | None, progress: Progress
) -> EncoderSpec:
    from unsupervised_core.encoders import pretrained

    if modality_of(layout).is_record:
        raise _mismatch(name, layout)
    source, revision = PUBLISHED.get(name, name), ""
    if not Path(source).is_absolute():
        source, _, revision = source.partition("@")
    model = models.find(source, previous.revision if previous else revision or None, progress)
    try:
        if pretrained.kind_of(model) != layout.kind:
            raise _mismatch(name, layout)
        return pretrained.describe(name, model, job.precision, source in PUBLISHED.values())
    except KeyError as error:
        raise InputError(f"--features: the settings of {source} lack the entry {error}.") from None


def _mismatch(name: str, layout: Layout) -> InputError:
    suited = " or ".join(it for it, kinds in BUILT_IN.items() if layout.kind in kinds) or "auto"
    return InputError(
        f"--features {name} does not take {modality_of(layout).plural}, which is what the input "
        f"holds. Use --features {suited}, or name the column to read with --text-column or "
        "--image-column."
    )
