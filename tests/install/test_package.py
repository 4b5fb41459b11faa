import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_takes_every_file_of_the_source():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    taken, source = set(), set()
    for package in settings["packages"]:
        top, *below = package.split(".")
        folder = Path(ROOT, settings["package-dir"][top], *below)
        data = settings["package-data"]
        for pattern in ["*.py", *data["*"], *data.get(package, [])]:
            taken |= set(folder.glob(pattern))
    for folder in settings["package-dir"].values():
        source |= {it for it in (ROOT / folder).rglob("*.*") if "__pycache__" not in it.parts}
    assert source - taken == set()
