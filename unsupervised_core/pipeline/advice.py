"""Tell a long text job what `--features distilled` would save it."""

import time
from collections.abc import Sequence

from unsupervised_core import encoders
from unsupervised_core.context import Plan
from unsupervised_core.engine.devices.selection import card_environments
from unsupervised_core.modalities.items import ItemSample
from unsupervised_core.modalities.text.cleaning import Cleaner
from unsupervised_core.sources.dataset import estimate_rows
from unsupervised_core.types import EncoderSpec
from unsupervised_core.wording import counted

MIN_SAVING = 60  # CPU seconds
TIMED_CHARACTERS = 16_000  # in one batch, since short texts are slower a few at a time


def advise_distilling(plan: Plan) -> list[str]:
    """One line, if a sentence model is about to embed the whole input slowly on the CPU."""
    spec, layout = plan.features.encoder, plan.features.layout
    if (
        plan.reuses_vectors
        or "max_tokens" not in spec.settings
        or card_environments(plan.job.device)
    ):
        return []
    from unsupervised_core.encoders.distilled import sample_size  # It imports SciPy.

    rows = estimate_rows(plan.dataset, layout, plan.job)
    if not (spared := rows - sample_size(rows)):
        return []
    seconds = _seconds_per_text(spec, ItemSample(plan.dataset, layout, plan.job))
    if spared * seconds < MIN_SAVING:
        return []
    features = "distilled" if plan.job.features in ("auto", "minilm") else f"distilled:{spec.name}"
    return [
        f"Embedding about {round(rows, 2 - len(str(rows))):,} texts takes about "
        f"{_duration(rows * seconds)} of CPU time. --features {features} would save about "
        f"{_duration(spared * seconds)}, for slightly worse clusters and rougher neighbours."
    ]


def _seconds_per_text(spec: EncoderSpec, texts: Sequence[str]) -> float:
    visible = list(map(Cleaner.strip_markup, texts))
    batch = visible[:: 1 + sum(map(len, visible)) // TIMED_CHARACTERS]
    encoder, began = encoders.load(spec), time.thread_time()
    encoders.embed(encoder, batch)
    return (time.thread_time() - began) / max(1, len(batch))


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    return counted(minutes, "minute") if minutes < 120 else counted(round(minutes / 60), "hour")
