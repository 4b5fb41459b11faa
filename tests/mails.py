"""Short messages on three subjects, and passages to repeat around them."""

import random

SUBJECTS = [
    "parcel courier address doorstep tracking depot box late driver van lost signed".split(),  # noqa: SIM905
    "invoice refund charge receipt price tax overpaid bank bill total credit fee".split(),  # noqa: SIM905
    "screen battery cable charger button cracked speaker fan port hinge dead hot".split(),  # noqa: SIM905
]
NOTICE = (
    "The contents of this letter are private and are intended for the named reader alone. "
    "Should it have gone astray, kindly destroy it and let our office know."
)
BLURB = (
    "Maple Street Bakery has baked sourdough, rye and seeded loaves since the old mill closed. "
    "Visit the shop beside the station for coffee and warm buns."
)


def messages(count, seed=0):
    """Distinct texts, of which number `n` is on subject `n % 3`."""
    draw = random.Random(seed)
    return [" ".join(draw.sample(SUBJECTS[at % 3], 7)).capitalize() + "." for at in range(count)]
