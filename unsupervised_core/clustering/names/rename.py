"""Give a cluster a person's name, which stays with its id."""

from contextlib import suppress

import pyarrow as pa

from unsupervised_core.clustering.names.given import commit_names, given_names
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.errors import ConflictError, InputError
from unsupervised_core.store.commits import Commit
from unsupervised_core.store.erasure import journal_of, replay
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import read_manifest

MAX_LENGTH = 1_000  # characters
SCHEMA = pa.schema({"cluster": pa.int64(), "name": pa.string()})


def set_name(files: Files, cluster: int, name: str) -> Commit:
    """Commit the name. An empty one brings the automatic name back."""
    name = name.strip()
    if len(name) > MAX_LENGTH:
        raise InputError(f"The name has {len(name):,} characters. Keep it to {MAX_LENGTH:,}.")
    if any("\ud800" <= letter <= "\udfff" for letter in name):
        raise InputError("The name holds bytes that are not text. Give it in UTF-8.")

    def edit(parent: Commit) -> pa.Table:
        if journal_of(parent):
            raise ConflictError(f"Items of {files.root} are being erased.")
        check_live(files, parent, cluster)
        names = given_names(files, parent.tables) | {int(cluster): name}
        rows = [{"cluster": it, "name": names[it]} for it in sorted(names) if names[it]]
        return pa.Table.from_pylist(rows, SCHEMA)

    while True:
        replay(files)
        with suppress(ConflictError):
            return commit_names(files, edit)


def check_live(files: Files, commit: Commit, cluster: int) -> None:
    for file in commit.tables["clusters"]:
        if cluster in files.read_table(file, ["cluster"])["cluster"].to_pylist():
            return
    retired = cluster in range(read_manifest(files, commit.run).section(Clustering).next_id)
    raise InputError(
        f"Cluster {cluster} of {files.root} has been retired. "
        "Take a current id from the table `clusters`."
        if retired
        else f"{files.root} has no cluster {cluster!r}. Take an id from the table `clusters`."
    )
