"""Pictures that have the detail of a photo or of a printed page."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def scenery(seed):
    """Patches of colour at three scales, 300 by 225 pixels."""
    random = np.random.default_rng(seed)
    layers = [
        Image.fromarray(random.integers(0, 256, shape, np.uint8))
        .convert("RGB")
        .resize((300, 225), Image.Resampling.BICUBIC)
        for shape in ((3, 4, 3), (9, 12), (36, 48))
    ]
    return Image.blend(Image.blend(layers[0], layers[1], 0.4), layers[2], 0.2)


def form(total):
    """An A4 page at 75 dpi, on which only the total varies."""
    page, font = Image.new("L", (620, 877), 255), ImageFont.load_default(14)
    draw = ImageDraw.Draw(page)
    draw.rectangle((40, 40, 580, 90), 60)
    for line in range(12):
        draw.text((50, 120 + 30 * line), f"Meter {line}: reading {37 * line} units", 0, font)
    draw.text((50, 600), f"Amount due {total}", 0, font)
    return page
