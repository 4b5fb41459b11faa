"""Choose the distance within which two items are candidates for duplicates.

A job may set it. Where the modality confirms each pair on the content, a wide threshold costs only
time, so every encoder gets the matcher's `copy_distance` (see docs/performance.md). Under another
metric it gets the spacing: the median Euclidean distance from an item to its tenth neighbour.
Where the vectors have more say, the threshold is a small share of the spacing.
"""

from unsupervised_core.modalities import Matcher
from unsupervised_core.numerics.distances import from_euclidean
from unsupervised_core.store.manifest import Features

_PIXELS = 0.25  # the root mean square difference of a channel, from 0 to 1
_TINY_PIXELS = 0.075  # The copy of a tiny image is never cropped, so it lies much nearer.
_DEFAULT_SHARE = 0.25  # where the vectors alone decide which items are near duplicates
_TABLE_SHARE, _UNKNOWN_SHARE = 0.05, 0.01
# In few dimensions, distinct items come that near by chance. So the share shrinks until a ball of
# that radius has only this part of the volume of a ball that holds ten neighbours.
_CHANCE = 1e-7
_MAX_DRIFT = 2  # The last run's default stays until it is off by this factor.


def default_threshold(
    features: Features, matcher: Matcher, spacing: float, last: float | None
) -> float:
    """`last` is the default that the last run took for the same features."""
    if matcher.copy_distance and features.metric == "cosine":
        return matcher.copy_distance
    is_unaltered = not features.reduction and features.metric == features.encoder.metric
    name = features.encoder.name if is_unaltered else ""
    if name == "pixels":
        return _PIXELS * features.dims**0.5
    share = 1 if matcher.copy_distance else _DEFAULT_SHARE
    if matcher.modality.is_record:
        dims = max(1, matcher.continuous_dims(features.dims - (features.metric == "cosine")))
        share = min(_TABLE_SHARE if name == "table" else _UNKNOWN_SHARE, _CHANCE ** (1 / dims))
    wanted = float(from_euclidean(share * spacing, features.metric))
    return last if last and last / _MAX_DRIFT <= wanted <= last * _MAX_DRIFT else wanted


def tiny_threshold(features: Features) -> float | None:
    """In raw pixels, nearly every tiny image has a similar one within the usual threshold."""
    is_raw = features.encoder.name == "pixels" and not features.reduction
    return _TINY_PIXELS * features.dims**0.5 if is_raw and features.metric == "euclidean" else None
