"""How near two items must be to count as duplicates, unless the job says.

`python -m benchmarks.duplicates` measures these numbers, and docs/findings.md gives its results.
"""

from unsupervised_core.duplicates.kernels import to_distance
from unsupervised_core.encoders.choice import PUBLISHED
from unsupervised_core.store.manifest import Features

MEASURED = {"minilm": 0.15, "word2vec": 0.15, "dinov2": 0.3, "resnet": 0.3}  # 1 - cosine
PIXELS = 0.25  # the root mean square difference of a channel, from 0 to 1
TINY_PIXELS = 0.075  # The copy of a tiny image is never cropped, so it lies much nearer.
# Other thresholds are a share of the spacing, the typical length to an item's tenth neighbour.
TABLE_SHARE = 0.05
CONFIRMED_SHARE = 0.25  # for texts and images, whose words or thumbnails must agree too
UNKNOWN_SHARE = 0.01
# In few dimensions distinct items come that near by chance. The share shrinks until a ball of that
# radius has only this part of the volume of one that holds ten neighbours.
CHANCE = 1e-7
DRIFT = (
    2  # The last run's threshold stays until the spacing calls for this many times more or less.
)


def small_threshold(features: Features) -> float | None:
    """In raw pixels, nearly every tiny image has a look-alike within the usual threshold."""
    is_raw = features.encoder.name == "pixels" and not features.reduction
    return TINY_PIXELS * features.dims**0.5 if is_raw and features.metric == "euclidean" else None


def default_threshold(features: Features, spacing: float, last: float | None) -> float:
    """`last` is the default that the last run took for the same features."""
    encoder, kind = features.encoder, features.layout.kind
    name = next((it for it, source in PUBLISHED.items() if source == encoder.name), encoder.name)
    if features.reduction or features.metric != encoder.metric:
        name = ""
    if name in MEASURED:
        return MEASURED[name]
    if name == "pixels":
        return PIXELS * features.dims**0.5
    if kind in ("text", "image"):
        share = CONFIRMED_SHARE
    else:
        free = features.dims - (features.metric == "cosine")
        if kind == "table":  # Categories don't vary by degrees.
            free = min(free, sum(column.role != "category" for column in features.layout.columns))
        share = min(TABLE_SHARE if name == "table" else UNKNOWN_SHARE, CHANCE ** (1 / max(1, free)))
    wanted = float(to_distance(share * spacing, features.metric))
    return last if last and last / DRIFT <= wanted <= last * DRIFT else wanted
