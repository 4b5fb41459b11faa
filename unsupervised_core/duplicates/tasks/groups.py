"""Group near duplicates around the item to keep, which is the largest image, or else the oldest.

The neighbour graph only names the suspects: items that have a near neighbour. They are then
compared with each other afresh, so a group may be of any size. Suspects too many for one task are
split into parts by their anchors. The leaders that may have kin in another part meet a second
time, split by where they lie, and a leader that meets a better one hands its members over.

A verdict gives a form the `kept_key`, `kept_id` and `kept_hash` of its group, and its `distance`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.duplicates import kernels as leaders
from unsupervised_core.duplicates.kernels import Alike, Points
from unsupervised_core.duplicates.tasks import confirmation as likeness
from unsupervised_core.duplicates.tasks.exact import read_forms, send_by_form
from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene, places_in
from unsupervised_core.duplicates.tasks.neighbor_lists import read_notes
from unsupervised_core.modalities.image import alignment as thumbnails
from unsupervised_core.modalities.image import copies as pictures
from unsupervised_core.numerics.threads import spans
from unsupervised_core.store.vectors import to_matrix
from unsupervised_core.types import Floats, Integers, StoredFile

PIVOTS = 16  # vectors that a pile offers for splitting by place
# Of a pile's rows, one part takes at most this many times its fair share, or else this many rows.
# The rest spill into the next parts, so that no crowd can fill a worker.
_CROWDING = 4
_ANY_SHARE = 64
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Pile:
    """Suspects that wait to be split into parts."""

    file: StoredFile
    size: int  # bytes in memory
    pivots: Floats


@dataclass(frozen=True)
class Outcome:
    verdicts: Any = None  # posted by form
    pile: Pile | None = None
    handed: Any = None  # posted to the parts of the first meeting


def gather(scene: Scene, chunk: Chunk, shared_mail: Any, notes_mail: Any) -> Outcome:
    """Pile up a segment's suspects, and tell its items that have copies to keep themselves."""
    rows = read_forms(scene, chunk)
    copies, oldest = np.zeros(len(rows), np.int64), np.ones(len(rows), bool)
    if (shared := scene.open(shared_mail)) is not None:
        places = places_in(shared, "form", rows["form"])
        copies = np.where(places < 0, 0, shared["count"].to_numpy()[places] - 1)
        oldest = (places < 0) | (shared["key"].to_numpy()[places] == rows["key"].to_numpy())
    suspect = np.zeros(len(rows), bool)
    if (notes := read_notes(scene, notes_mail)) is not None:
        # Copies are near neighbours themselves, unless their vectors may differ.
        near = notes["near"].to_numpy()
        suspect = oldest & ((near < 0) | (near > (0 if scene.forms_vary else copies)))
        if scene.small_threshold and chunk.signatures:
            suspect &= notes["close"].to_numpy() | ~_are_small(scene, chunk.signatures)
    heads = np.flatnonzero(oldest & (copies > 0))
    if not len(heads) and not suspect.any():
        return Outcome()

    stored = scene.files.read_table(chunk.segment.features, ["id", "vector"])
    rows = rows.append_column("id", stored["id"]).append_column("vector", stored["vector"])
    verdicts = _send_verdicts(scene, f"own-{chunk.number}", rows, heads, heads)
    if notes is None or not len(positions := np.flatnonzero(suspect)):
        return Outcome(verdicts)
    rows = rows.append_column("near", notes["near"]).append_column("anchor", notes["anchor"])
    rows = rows.append_column("last_group", [_last_groups(scene, chunk)]).take(positions)
    for name, column in likeness.describe(scene, chunk, positions).items():
        rows = rows.append_column(name, column)
    return Outcome(verdicts, pile_up(scene, f"suspects-{chunk.number}", rows))


def _are_small(scene: Scene, signatures: StoredFile) -> Any:
    column = scene.files.read_table(signatures, ["signature"])["signature"]
    return pictures.unpack(column.to_pylist())["side"] <= thumbnails.TINY


def _last_groups(scene: Scene, chunk: Chunk) -> Integers:
    """For each row, the key of the item that the earlier search kept for it; -1 if it is new."""
    files, content = scene.files, chunk.segment.content
    names = ["key", "hash" if scene.layout.kind in ("text", "image") else "digest"]
    groups, rows = np.full(content.rows, -1), None
    for old_content, old_items in chunk.earlier if scene.threshold == scene.last_threshold else ():
        items = files.read_table(old_items, ["key", "duplicate_group"])
        old_groups = pc.coalesce(items["duplicate_group"], items["key"]).to_numpy()
        if old_content == content:
            return old_groups
        rows = files.read_table(content, names) if rows is None else rows
        old = files.read_table(old_content, names)
        places = places_in(old, "key", rows["key"])
        known = np.flatnonzero(places >= 0)
        known = known[pc.equal(rows[1].take(known), old[1].take(places[known])).to_numpy()]
        groups[known] = old_groups[places[known]]
    return groups


def split(scene: Scene, pile: Pile, parts: int, pivots: "Floats | None") -> Any:
    """Send suspects to parts: by their nearest pivot if there are any, else by their anchor."""
    rows = scene.files.read_table(pile.file)
    places = rows["anchor"].to_numpy()
    if pivots is not None:
        vectors, targets = to_matrix(rows["vector"]), leaders.to_points(pivots, scene.metric)
        tiles = (leaders.to_points(vectors[it], scene.metric) for it in spans(len(rows), 1024))
        places = np.concatenate([leaders.squared_lengths(it, targets).argmin(1) for it in tiles])
    mixed = (places ^ rows["mark"].to_numpy()).view(np.uint64) * _SCATTER >> np.uint64(32)
    to = mixed.astype(np.int64) % parts
    order = np.argsort(to, kind="stable")
    ranks = np.arange(len(to)) - np.searchsorted(to[order], to[order])
    to[order] += ranks // max(_ANY_SHARE, _CROWDING * len(to) // parts)
    return scene.send(f"{pile.file.path.rpartition('/')[2]}-split", rows, to % parts, parts)


def meet(scene: Scene, part: int, mail: Any) -> Outcome:
    """Group a part, and pile up the leaders that have near neighbours outside their group."""
    if (rows := scene.open(mail)) is None:
        return Outcome()
    rows = likeness.best_first(rows)
    led = _follow(scene, rows)
    rows = rows.append_column("leader", [led])
    scene.files.write_table(_part_path(scene, part), rows)
    near, sizes = rows["near"].to_numpy(), np.bincount(led, minlength=len(rows))
    unsure = np.zeros(len(rows), bool)
    unsure[led[(near < 0) | (near >= sizes[led])]] = True
    rows = rows.drop_columns("leader").append_column("part", [np.full(len(rows), part)])
    return Outcome(pile=pile_up(scene, f"leaders-{part}", rows.filter(unsure)))


def meet_again(scene: Scene, number: int, mail: Any, parts: int) -> Outcome:
    """Group leaders, and send the part of each that gives way the row of its new leader."""
    if (rows := scene.open(mail)) is None:
        return Outcome()
    rows = likeness.best_first(rows)
    led = _follow(scene, rows)
    gone = np.flatnonzero(led != np.arange(len(rows)))
    heirs = rows.drop_columns("part").take(led[gone]).append_column("of", rows["key"].take(gone))
    kept = np.unique(led[gone])
    return Outcome(
        verdicts=_send_verdicts(scene, f"heirs-{number}", rows, kept, kept),
        handed=scene.send(f"handed-{number}", heirs, rows["part"].take(gone), parts),
    )


def settle(scene: Scene, part: int, handed: Any) -> Outcome:
    """Give a part's verdicts. Members too far from their new leader regroup among themselves."""
    if not scene.files.exists(path := _part_path(scene, part)):
        return Outcome()
    rows = scene.files.read_table(scene.files.describe(path))
    led = rows["leader"].to_numpy().copy()
    rows, count = rows.drop_columns("leader"), len(rows)
    if (heirs := scene.open(handed)) is not None:
        heir = places_in(heirs, "of", rows["key"])[led]
        rows = pa.concat_tables([rows, heirs.drop_columns("of")]).combine_chunks()
        moved = np.flatnonzero(heir >= 0)
        led[moved] = count + heir[moved]
        close = moved[_lengths(scene, rows, moved, led[moved]) <= _radius(scene)].tolist()
        with _judge(scene, rows, lambda alike: [alike(led[it], it) for it in close]) as alike:
            stay = [row for row in close if alike(led[row], row)]
        left = np.setdiff1d(moved, stay).tolist()
        if left:
            led[left] = np.array(left)[_follow(scene, rows.take(left))]
    members = np.flatnonzero(np.bincount(led)[led] + (led >= count) > 1)
    return Outcome(_send_verdicts(scene, f"verdicts-{part}", rows, members, led[members]))


def _follow(scene: Scene, rows: pa.Table) -> Integers:
    group = partial(leaders.follow, _points(scene, rows), _radius(scene), rows["mark"].to_numpy())
    with _judge(scene, rows, group) as alike:
        return group(alike)


@contextmanager
def _judge(scene: Scene, rows: pa.Table, work: Callable[[Alike], object]) -> Iterator[Alike]:
    """The test that `work` is about to use. It repeats no comparison of the earlier search."""
    keys, last = rows["key"].to_pylist(), rows["last_group"].to_pylist()

    def remembering(alike: Alike) -> Alike:
        def test(leader: int, row: int) -> bool:
            if last[leader] == keys[leader] and last[row] in (keys[leader], keys[row]):
                return bool(last[row] == keys[leader])
            return alike(leader, row)

        return test

    with likeness.judge(scene, rows, lambda alike: work(remembering(alike))) as alike:
        yield remembering(alike)


def _send_verdicts(scene: Scene, name: str, rows: pa.Table, who: Integers, kept: Integers) -> Any:
    if not len(who):
        return None
    distances = leaders.to_distance(_lengths(scene, rows, who, kept), scene.metric)
    columns = {"form": rows["form"].take(who), "distance": distances.astype(np.float32)}
    columns["is_own"] = who == kept
    # Where the items of one form have different vectors, each must measure its own distance.
    for it in ("key", "id", "hash", *(["vector"] if scene.forms_vary else [])):
        columns[f"kept_{it}"] = rows[it].take(kept)
    return send_by_form(scene, name, pa.table(columns))


def _lengths(scene: Scene, rows: pa.Table, these: Integers, those: Integers) -> Points:
    vectors = rows.select(["vector"])
    differences = _points(scene, vectors.take(these)) - _points(scene, vectors.take(those))
    return np.linalg.norm(differences, axis=1)


def _points(scene: Scene, rows: pa.Table) -> Points:
    return leaders.to_points(to_matrix(rows["vector"]), scene.metric)


def _radius(scene: Scene) -> float:
    return float(leaders.to_length(scene.threshold, scene.metric))


def pile_up(scene: Scene, name: str, rows: pa.Table) -> Pile | None:
    if not len(rows):
        return None
    file = scene.files.write_table(f"{scene.folder}/{name}", rows)
    return Pile(file, rows.nbytes, to_matrix(rows["vector"])[:: 1 + len(rows) // PIVOTS].copy())


def _part_path(scene: Scene, part: int) -> str:
    return f"{scene.folder}/part-{part}"
