"""Nights of support tickets with dates and channels, into which a surge or a topic is planted."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

import unsupervised_core as uc
from tests.samples import Words

SUBJECTS = [
    "card lost wallet stolen",
    "transfer pending bank delay",
    "garden rose soil water",
    "parcel courier door late",
]
COMETS = "comet orbit telescope star"
CHANNELS = ["mail", "chat", "phone"]
FIRST_DAY = date(2024, 3, 1)
RARE_ID, RARE_CHANNEL = "t1-120-5", "carrier pigeon"  # one ticket, which also has a day of its own


def day_of(night):
    return FIRST_DAY + timedelta(night)


def tickets(night, count=120, subject=None, channel=None):
    """Tickets about parcels take longer to solve. Nothing else depends on the subject."""
    random = np.random.default_rng([night, count])
    subjects = random.choice([subject] if subject else SUBJECTS, count)
    ids = [f"t{night}-{count}-{at}" for at in range(count)]
    return pd.DataFrame(
        {
            "id": ids,
            "text": [f"{it} {it} {it} {id}" for it, id in zip(subjects, ids, strict=True)],
            "opened": [f"{day_of(night)} {it:02}:30" for it in random.integers(24, size=count)],
            "channel": random.choice([channel] if channel else CHANNELS, count),
            "hours": (random.gamma(4, size=count) + 9 * (subjects == SUBJECTS[3])).round(2),
            "clerk": random.choice(["Quoll", "Numbat"], count),
        }
    )


def five_nights(once, scheduler):
    """A folder with `in` and `store`. Night 2 has a surge by chat, and night 3 a new topic."""

    def fill(folder):
        (folder / "in").mkdir()
        job = {"features": Words(), "exclude": "clerk", "scheduler": scheduler, "themes": 4}
        planted = {
            2: [tickets(2, 150, SUBJECTS[0], "chat")],
            3: [tickets(3, 40, COMETS)],
            4: [tickets(4, 10, COMETS)],
        }
        for night in range(5):
            rows = pd.concat([tickets(night), *planted.get(night, [])])
            rows.loc[rows.id == RARE_ID, ["channel", "opened"]] = RARE_CHANNEL, "2023-07-07"
            rows.to_csv(folder / f"in/{night}.csv", index=False)
            uc.run(uc.Job(inputs=folder / "in", out=folder / "store", report=night == 2, **job))

    return once("tickets", fill)


ODD = {  # the ends of some tickets about cards
    "t0-120-0": "for a MALE client",
    "t0-120-1": "for a female client",
    "t0-120-2": "of males, a client",
    "t0-120-3": "client male " + "and so on " * 12 + "until the zebra",
    "t0-120-4": "</script><img src=x onerror=alert(1)>",
}


def both_nights():
    """The second night brings 36 tickets about cards, by chat."""
    first = tickets(0)
    first.loc[: len(ODD) - 1, "text"] = [f"{SUBJECTS[0]} " * 9 + it for it in ODD.values()]
    return first, tickets(1, 36, SUBJECTS[0], "chat")


def two_nights(once, scheduler):
    """A folder with `in` and `store`, which has a report and several segments."""

    def fill(folder):
        (folder / "in").mkdir()
        job = {"features": Words(), "exclude": "clerk", "scheduler": scheduler, "clusters": 4}
        for night, rows in enumerate(both_nights()):
            rows.to_csv(folder / f"in/{night}.csv", index=False)
            uc.run(uc.Job(inputs=folder / "in", out=folder / "store", **job))

    return once("two-nights", fill)
