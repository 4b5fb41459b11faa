"""Fixed inputs on which two encoders can be compared, whatever the day's data."""

from __future__ import annotations

from typing import Any

import numpy as np

TEXTS = (
    "The parcel was left at the wrong door.",
    "How do I change my password?",
    "Heavy rain is expected along the coast on Friday, with gusts of up to 90 km/h.",
    "She scored twice in the second half, and the visitors never recovered.",
    "Stir the onions over a low heat until they are soft and golden.",
    "error 502: upstream timed out",
    "The court found that the contract had been void from the start.",
    "Le train de nuit pour Vienne part à huit heures.",
)
IMAGES = 6


def of(kind: str) -> list[Any]:
    """Texts, or else images: coloured noise from coarse to fine."""
    if kind == "text":
        return list(TEXTS)
    from PIL import Image

    random = np.random.RandomState(0)  # its stream is frozen across NumPy's versions
    noise = [random.randint(0, 256, (2 << step, 2 << step, 3), np.uint8) for step in range(IMAGES)]
    return [Image.fromarray(pixels).resize((256, 256)) for pixels in noise]
