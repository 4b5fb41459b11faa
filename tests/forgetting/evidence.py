"""Look through a store as an auditor would."""

import io
import json
from collections import Counter
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

import unsupervised_core as uc
from unsupervised_core.store.manifest import listed_files


def contents(*roots):
    """Every file's bytes. A link that leads nowhere is an error."""
    found = {}
    for root in roots:
        fs, path = fsspec.url_to_fs(str(root), skip_instance_cache=True)
        found |= {name: fs.cat_file(name) for name in fs.find(path) if not Path(name).is_dir()}
    return found


def _leaves(value):
    if isinstance(value, dict):
        for part in value.values():
            yield from _leaves(part)
    elif isinstance(value, list) and not (value and isinstance(value[0], float)):
        for part in value:
            yield from _leaves(part)
    elif isinstance(value, list):
        yield np.array(value, np.float32).tobytes()
    elif isinstance(value, str | bytes):
        yield value.encode() if isinstance(value, str) else value


def holders(secrets, *roots):
    """The files that hold one of these texts, hashes or vectors, in their bytes or once decoded."""
    wanted = [it.encode().lower() if isinstance(it, str) else bytes(it).lower() for it in secrets]
    found = []
    for name, data in contents(*roots).items():
        parts = [name.encode(), data]
        if data.startswith(b"PAR1"):
            parts += _leaves(pq.read_table(io.BytesIO(data)).to_pylist())
        elif name.endswith(".safetensors"):
            parts += [it.tobytes() for it in safetensors.numpy.load(data).values()]
        text = b"\n".join(parts).lower()
        if any(it in text for it in wanted):
            found.append(name)
    return found


def secrets_of(store, id):
    """The id, and the hashes and vectors of each version of an item."""
    found = {id}
    for name, data in contents(store).items():
        if name.endswith(".parquet") and "/segments/" in name:
            rows = pq.read_table(io.BytesIO(data))
            names = {"hash", "digest", "vector", "point"} & set(rows.column_names)
            for row in rows.to_pylist():
                if row.get("id") == id:
                    found.update(_leaves([row[it] for it in names]))
    return found


def runs_of(store):
    lines = uc.open(store).history(100)
    return [it["run"] for it in lines if it["status"] == "committed" and not it["pruned"]]


def values(results, table, column):
    if table not in results.commit.tables:
        return {}
    rows = results.table(table, ["id", column]).to_pydict()
    return dict(zip(rows["id"], rows[column], strict=True))


def standing(store):
    """What the other items must keep, in each run."""
    columns = [("items", "cluster"), ("items", "key"), ("labels", "label"), ("splits", "split")]
    opened = {run: uc.open(store, run) for run in runs_of(store)}
    return {(run, *it): values(opened[run], *it) for run in opened for it in columns}


def less(before, *ids):
    return {at: {id: it for id, it in some.items() if id not in ids} for at, some in before.items()}


def check_runs(store, folder):
    for run in runs_of(store):
        check_run(uc.open(store, run), folder)


def check_run(results, folder):
    """Its counts and tables agree with each other, and the commands that read it work."""
    status, items = results.status(), results.table("items").to_pydict()
    ids = items["id"]
    assert status["items"] == len(ids) == status["rows_embedded"] + status["rows_reused"]
    assert status["rows_in"] == status["rows_out"] + status["rows_rejected"]
    assert status["rows_rejected"] == len(results.table("rejects"))
    for file in listed_files([results.commit, results.manifest]) if results.files.is_local else ():
        assert Path(results.files.url(file.path)).stat().st_size == file.size

    clusters = results.table("clusters").to_pydict()
    sizes = dict(zip(clusters["cluster"], clusters["size"], strict=True))
    assert sizes == Counter(items["cluster"])
    assert status["clusters"] == len(sizes)
    assert {it for some in clusters["nearest"] for it in some} <= sizes.keys()
    assert {it for some in clusters["exemplars"] + clusters["borderline"] for it in some} <= {*ids}
    history = results.table("sizes").to_pylist()
    assert {it["cluster"]: it["size"] for it in history if it["run"] == status["run"]} == sizes

    members = results.table("duplicates").to_pylist()
    groups = Counter(it["duplicate_group"] for it in members)
    kept = {it["duplicate_group"]: it["id"] for it in members if it["keep"]}
    assert min(groups.values(), default=2) > 1
    assert all(kept[it["duplicate_group"]] == it["kept_id"] for it in members)
    assert (status["duplicate_groups"], status["duplicates"]) == (
        len(kept),
        len(members) - len(kept),
    )
    marks = zip(ids, items["duplicate_group"], items["keep"], strict=True)
    assert {it for it in marks if it[1:] != (None, True)} == {
        (it["id"], it["duplicate_group"], it["keep"]) for it in members
    }

    _check_neighbors(results, status["metric"])
    assert status["labels"] == len(values(results, "labels", "label"))
    for table in {"features", "splits", "predictions"} & results.commit.tables.keys():
        assert results.table(table)["id"].to_pylist() == ids
    if status["splits"]:
        counts = Counter(values(results, "splits", "split").values())
        assert all(status["splits"][name] == counts[name] for name in ("train", "test"))
    assert len(results.search(id=ids[0], top=len(ids))) == len(ids) - 1
    assert results.export("items", folder / "items.parquet", with_input=True) <= len(ids)
    if status["report"]:
        page = results.report().read_text("utf-8")
        assert f'"total":{json.dumps(len(ids))},' in page


def _check_neighbors(results, metric):
    """Against brute force, which the index is for so few items."""
    features = results.table("features").to_pydict()
    vectors = np.array(features["vector"], np.float64)
    if metric == "cosine":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2)
    distances = distances**2 / 2 if metric == "cosine" else distances
    np.fill_diagonal(distances, np.inf)
    places = {id: at for at, id in enumerate(features["id"])}
    lists: pa.Table = results.table("neighbors")
    assert sorted(lists["id"].to_pylist()) == sorted(places)
    count = min(results.manifest.job["neighbors"], len(places) - 1)
    for row in lists.to_pylist():
        own = distances[places[row["id"]]]
        assert row["distances"] == pytest.approx(np.sort(own)[:count], abs=1e-4)
        assert len(set(row["neighbor_ids"])) == count
        given = own[[places[it] for it in row["neighbor_ids"]]]
        assert row["distances"] == pytest.approx(given, abs=1e-4)
