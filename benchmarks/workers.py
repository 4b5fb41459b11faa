"""Embed WordNet's glosses on one worker and on two: `python -m benchmarks.workers`."""

import json
import tempfile
from pathlib import Path

import unsupervised_core as uc
from benchmarks import datasets

TEXTS = 20_000


def main() -> None:
    glosses = datasets.glosses()
    print("| Workers | Seconds to embed | Texts a second | Ratio |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "glosses.jsonl")
        chosen = glosses[:: len(glosses) // TEXTS][:TEXTS]
        file.write_text("".join(json.dumps({"text": text}) + "\n" for text in chosen))
        times = []
        for workers in (1, 2):
            job = uc.Job(
                inputs=file,
                out=f"{folder}/{workers}",
                clusters=1,
                neighbors=0,
                report=False,
                workers=workers,
            )
            times.append(took := uc.run(job).manifest.seconds["features"])
            print(f"| {workers} | {took:.1f} | {TEXTS / took:.0f} | {times[0] / took:.2f} |")


if __name__ == "__main__":
    main()
