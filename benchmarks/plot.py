"""Draw the speed-ups that docs/performance.md lists: `python -m benchmarks.plot`."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
# A table's column of ratios, and the peer that it stands for.
SERIES = {
    "faiss's time / ours": ("faiss k-means, defaults", "#9db7d5"),
    "Fastest peer's time / ours": ("fastest k-means peer at faiss's inertia", "#1f4e87"),
    "pynndescent's time / ours": ("pynndescent at a recall of 0.95", "#c8681c"),
}


def table_rows(text: str) -> list[dict[str, str]]:
    rows = []
    for block in text.split("\n\n"):
        lines = [line.strip("| ").split(" | ") for line in block.splitlines() if line[:2] == "| "]
        rows += [dict(zip(lines[0], cells, strict=False)) for cells in lines[1:]]
    return [row for row in rows if row.keys() & SERIES]


def main() -> None:
    rows = table_rows((DOCS / "performance.md").read_text(encoding="utf-8"))
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes, legend = figure.subplots(), {}
    for place, row in enumerate(rows):
        columns = [column for column in SERIES if column in row]
        for turn, column in enumerate(columns):
            (name, colour), ratio = SERIES[column], float(row[column])
            middle = place + 0.38 * (turn - (len(columns) - 1) / 2)
            legend[name] = axes.barh(middle, ratio, 0.36, color=colour)
            axes.bar_label(legend[name], fmt="%.1f", padding=3, fontsize=9)
    titles = [f"{it['Data']}, {'k=' + it['k'] if 'k' in it else 'neighbours'}" for it in rows]
    axes.set_yticks(range(len(rows)), titles)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("The peer's time over ours (right of the line, we are faster)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(legend.values(), legend, loc="lower right", frameon=False, fontsize=9)
    figure.savefig(DOCS / "images" / "performance.png", dpi=110)


if __name__ == "__main__":
    main()
