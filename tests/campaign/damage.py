"""Damage each file of a store. Every reader must name it, or give its usual answer.

Each file of the current commit is truncated, has a bit flipped, is swapped for another valid file,
and is removed. `status` must name it every time.
"""

import re
import shutil
from pathlib import Path

import unsupervised_core as uc
from tests.campaign.checks import RUN, tables_of
from unsupervised_core.errors import StoreError
from unsupervised_core.store.manifest import listed_files


def cut(path, random):
    path.write_bytes(path.read_bytes()[: random.randrange(path.stat().st_size)])


def flip(path, random):
    """In JSON it is a digit, so that the text still parses."""
    data = bytearray(path.read_bytes())
    if path.suffix == ".json":
        data[random.choice([it.end() - 1 for it in re.finditer(rb": [2-9]", data)])] ^= 1
    else:
        data[random.randrange(len(data))] ^= 1 << random.randrange(8)
    path.write_bytes(data)


def swap(path, random):
    """For another valid file: its namesake of another run, if there is one."""
    store = next(it for it in path.parents if (it / "commits").is_dir())
    others = [it for it in sorted(store.rglob(f"*{path.suffix}")) if it.resolve() != path]
    namesakes = [it for it in others if it.parts[-2:] == path.parts[-2:]]
    shutil.copyfile(random.choice(namesakes or others), path)


def remove(path, random):
    path.unlink()


DAMAGES = (cut, flip, swap, remove)


def current_files(store):
    results = uc.open(store)
    own = [f"commits/{results.commit.number:06d}.json", f"runs/{results.commit.run}/manifest.json"]
    paths = {file.path for file in listed_files([results.commit, results.manifest])}
    return own + sorted(paths, key=lambda path: re.sub(RUN, "", path))


def read_tables(story, store):
    results = uc.open(store)
    return [results.table(name).to_pylist() for name in results.commit.tables]


def scan_tables(story, store):
    results = uc.open(store)
    return [results.dataset(name).to_table().to_pylist() for name in results.commit.tables]


def search(story, store):
    return uc.open(store).search(id="v20").to_pylist()


def export(story, store):
    uc.open(store).export("items", to := store.with_name("out.csv"), with_input=True)
    return to.read_text()


def report(story, store):
    to = uc.open(store).report(store.with_name("out.html"))
    return to.read_text().replace(str(store), "")


def pick(story, store):
    uc.pick(store, 5, to := store.with_name("queue.csv"), overwrite=True)
    return to.read_text()


def writer(command):
    def write(story, store):
        story.do(command, store)
        if command in ("run", "two"):
            uc.open(store).status()  # A run vouches for all that it lists.
        return store

    write.__name__ = command
    return write


READERS = (read_tables, scan_tables, search, export)
# The night `two` is the store's last one again, so that nothing changes.
WRITERS = tuple(map(writer, ("two", "run", "import", "predict", "split", "name", "prune")))


def check_damage(story, history, folder, plan, random):
    """`plan` gives, for a file's number, the damages and the readers to try."""
    store, usual, tried = Path(folder, "store").resolve(), {}, 0

    def afresh():
        shutil.rmtree(store, ignore_errors=True)
        story.copy(history, store)

    afresh()
    for number, name in enumerate(current_files(store)):
        damages, readers = plan(number)
        for reader in (it for it in readers if it not in usual and it not in WRITERS):
            usual[reader] = reader(story, store)
        whole = (store / name).read_bytes()
        for damage in damages:
            damage(store / name, random)
            damaged = (store / name).read_bytes() if damage is not remove else None
            for reader in (lambda _, store: uc.open(store).status(), *readers):
                case, tried = (name, damage.__name__, reader.__name__), tried + 1
                try:
                    answer = reader(story, store)
                except StoreError as error:
                    assert name in str(error), (case, error)  # noqa: PT017
                else:
                    assert reader in readers, f"status does not name it: {case}"
                    if reader in WRITERS:
                        if (store / name).parent.exists():
                            (store / name).write_bytes(whole)
                        assert tables_of(store) == story.tables((*history, case[2])), case
                    else:
                        assert answer == usual[reader], case
                if reader in WRITERS:
                    afresh()
                    (store / name).unlink()
                    damaged is None or (store / name).write_bytes(damaged)
            (store / name).write_bytes(whole)
    return tried
