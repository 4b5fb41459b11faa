"""What must hold after a fault. The store is read with plain PyArrow, as another tool would.

1. The command ends in time, with no traceback, and none of its processes is left.
2. Every file that the newest commit lists is there. The tables equal those from before the command
   or after an undisturbed one, or for two writers those of some order. A reported success shows.
3. Every label and name from before is there.
4. After the command is repeated if need be, another night and a prune, all tables equal those of
   the same commands undisturbed. `latest` shows them, and only the user's own files are left over.
"""

import json
import re
import time
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

PATIENCE = 300  # seconds, after which a command counts as hanging
RUN = r"\d{8}T\d{6}Z-[0-9a-f]{6}"


def sizes_of(store):
    fs, root = fsspec.url_to_fs(str(store), use_listings_cache=False)
    found = fs.find(root, detail=True).items()
    return {name[len(root) + 1 :]: it["size"] for name, it in found if not it.get("islink")}


def _read(store, path):
    fs, root = fsspec.url_to_fs(str(store), use_listings_cache=False)
    return fs.cat_file(f"{root}/{path}")


def _commits(store, sizes):
    """Newest first."""
    paths = sorted(path for path in sizes if re.fullmatch(r"commits/\d+\.json", path))
    assert paths == [f"commits/{n + 1:06d}.json" for n in range(len(paths))], "a commit is missing"
    return (json.loads(_read(store, path)) for path in reversed(paths))


def _listed(record):
    if isinstance(record, dict) and {"path", "size"} <= record.keys():
        yield record
    elif isinstance(record, dict | list):
        for part in record.values() if isinstance(record, dict) else record:
            yield from _listed(part)


def _rows(sources):
    """A table, less what tells one run from another."""
    rows = []
    for table in map(pq.read_table, sources):
        timeless = [it.name for it in table.schema if not pa.types.is_timestamp(it.type)]
        rows += table.select([name for name in timeless if name != "run"]).to_pylist()
    return rows


def tables_of(store):
    """The newest commit's tables, or None. Every file that it lists must be there, and whole."""
    sizes = sizes_of(store)
    if not (commit := next(_commits(store, sizes), None)):
        return None
    manifest = json.loads(_read(store, f"runs/{commit['run']}/manifest.json"))
    for file in _listed([commit, manifest]):
        assert sizes.get(file["path"]) == file["size"], f"{file['path']} is not whole"
    return {
        name: _rows(pa.BufferReader(_read(store, file["path"])) for file in files)
        for name, files in commit["tables"].items()
    }


def differences(found, expected):
    if not (found and expected):
        return [] if found == expected else ["all"]
    return sorted(name for name in found | expected if found.get(name) != expected.get(name))


def check_work(tables, labels, names):
    assert labels.items() <= {it["id"]: it["label"] for it in tables["labels"]}.items(), "a label"
    shown = {it["cluster"]: it["name"] for it in tables["clusters"]}
    assert names.items() <= shown.items(), "a name"


def check_latest(store, tables):
    for name, rows in tables.items():
        assert _rows(sorted(Path(store, "latest", name).glob("*.parquet"))) == rows, (
            f"latest/{name}"
        )


def check_tidy(store, theirs):
    """After a prune, only the current run's files are left, and people's own."""
    sizes = sizes_of(store)
    assert theirs <= sizes.keys(), "somebody's own file is gone"
    commits = list(_commits(store, sizes))
    run = commits[0]["run"]
    manifest = json.loads(_read(store, f"runs/{run}/manifest.json"))
    needed = {it["path"] for it in _listed([manifest, [it for it in commits if it["run"] == run]])}
    left = {it for it in sizes if re.match(f"(runs|segments|scratch)/{RUN}/", it) and run not in it}
    assert left - needed - theirs == set(), "a prune has left files"


def check_end(command, statuses, grace=0):
    """Wait for a command's end, which must be orderly. Its processes get `grace` seconds more."""
    command.stdout, command.stderr = command.process.communicate(timeout=PATIENCE)
    status, said = command.process.returncode, command.stderr
    assert "Traceback" not in said, said
    assert status in statuses, f"exit status {status}: {said}"
    assert status <= 0 or re.search(r"(^Error: .+|^Aborted!)\n\Z", said, re.MULTILINE), said
    deadline = time.monotonic() + grace
    while (left := command.family()) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not left, f"processes are left: {[it.cmdline() for it in left]}"
    return status
