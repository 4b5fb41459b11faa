"""Count the rare classes in a sample: `python -m benchmarks.sampling DATA/banking77/train.csv`.

The classes are thinned, in a random order, to sizes that fall geometrically by 100:1. A figure is
the mean number of classes with at least three items in a sample of 500, over three such thinnings.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import unsupervised_core as uc

SIZE, RATIO, ENOUGH = 500, 100, 3


def thinned(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    classes = [it for _, it in rows.sample(frac=1, random_state=seed).groupby("category")]
    largest = max(map(len, classes))
    sizes = np.random.default_rng(seed).permutation(
        np.geomspace(largest, largest / RATIO, len(classes))
    )
    kept = pd.concat(it.head(round(size)) for it, size in zip(classes, sizes, strict=True))
    return kept.sample(frac=1, random_state=seed)


def covered(rows: pd.DataFrame) -> int:
    return int((rows["category"].value_counts() >= ENOUGH).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    whole, found = pd.read_csv(parser.parse_args().file), defaultdict[str, list[int]](list)
    for seed in range(3):
        with tempfile.TemporaryDirectory() as name:
            rows, folder = thinned(whole, seed), Path(name)
            rows.to_csv(folder / "in.csv", index=False)
            job = uc.Job(inputs=folder / "in.csv", out=folder / "store", report=False, seed=seed)
            results = uc.run(job)
            print(results)
            found["All items"].append(covered(rows))
            found["Random"] += [covered(rows.sample(SIZE, random_state=it)) for it in range(20)]
            for by in "cluster", "theme", "null":
                for draw in range(5 if by != "theme" or len(results.table("themes")) else 0):
                    results.sample(SIZE, folder / "out.csv", by=by, seed=draw)
                    found[f"`--by {by}`"].append(covered(pd.read_csv(folder / "out.csv")))
    print("\n| Sample | Classes | Over random |\n|---|--:|--:|")
    for name, counts in found.items():
        print(
            f"| {name} | {np.mean(counts):.1f} | {np.mean(counts) / np.mean(found['Random']):.2f} |"
        )


if __name__ == "__main__":
    main()
