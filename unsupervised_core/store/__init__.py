"""The store: immutable files, published by atomic commits, on a disk or an object store.

It knows no capability's columns. Start with `commits`, which has the protocol.

| Module | Job |
|---|---|
| `files`, `checksums`, `parquet`, `arrays` | Read and write single files, and verify them. |
| `cache` | Keep what a reader of many queries needs again. |
| `manifest`, `commits`, `latest` | What a run records, and how it is published. |
| `workspace`, `leases` | A writer's paths, and how it keeps a prune away from them. |
| `garbage`, `prune`, `history` | Delete old runs, and remember that they happened. |
| `blocklist`, `erasure`, `inventory` | Forgetting: what stays out, the redo log, all files. |
| `eraser`, `private_strings` | Rewrite tables without the forgotten items. |
| `rejects`, `output_files` | Rejected rows, and the files that commands write for the user. |
"""
