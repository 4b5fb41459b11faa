"""The sizes and time limits that decide how work is cut up, in one settings object.

Code reads `SIZES.segment_rows` at the moment that it needs the value, and never copies one into a
module constant or a default argument. A test can then shrink a size with `SIZES.override`, so that
a few hundred rows take the path that millions would.

An override holds for every thread of its process, and does not reach a cluster's workers. So a
size that shapes a task graph is read on the client, and travels to the tasks as an argument.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

_MIB = 1 << 20


@dataclass(frozen=True)
class Sizes:
    """Each default has its reason beside it. Other bounds on the input are in `limits`."""

    # --- Shuffles ---
    # Rows that one task joins, in about 150 MB. Splits are stratified bucket by bucket, so another
    # value gives a larger store other splits.
    bucket_rows: int = 200_000
    memory_shuffle_fan_out: int = 16  # blocks that one task splits into; each is a Dask task
    file_shuffle_fan_out: int = 512  # the same through files, where a block is only a range request

    # --- Reading the input ---
    read_task_bytes: int = 32 * _MIB  # of input that one task reads
    batch_rows: int = 65_536  # that a reader holds at once
    column_sample_bytes: int = 16 * _MIB  # from which the columns' types and roles are inferred
    decode_block_bytes: int = _MIB  # read at once to detect a text file's encoding
    json_block_chars: int = _MIB  # read at once from a JSON document
    max_line_chars: int = 64 * _MIB  # four times the longest text
    # The lines that a stray quote swallowed are read again, which must not go on for ever.
    max_reread_lines: int = 5_000_000
    # A file of any size may unpack to this much before it counts as a decompression bomb.
    small_unpacked_bytes: int = 256 * _MIB
    max_raster_bytes: int = 768_000_000  # as much as the largest photo takes in 16-bit RGB
    # Rotating and converting make several copies, so a larger image is subsampled first.
    working_pixels: int = 32_000_000
    # A disk's clock may tick this slowly, so a younger file can change again and keep its times.
    file_settle_seconds: float = 2

    # --- The store ---
    segment_rows: int = 65_536  # A segment is the chunk of every later step: it sets their memory.
    # Each night adds a segment. Compacting a week's small ones copies at most two full segments.
    max_small_segments: int = 8
    row_group_bytes: int = 8 * _MIB  # is decoded at once, so it bounds the cost of fetching a row
    vector_row_group_bytes: int = 256 << 10  # A search fetches its candidates' vectors one by one.
    footer_read_bytes: int = 64 << 10  # read first from a file's end; most footers fit
    read_cache_bytes: int = 256 * _MIB  # of a reader; it holds the lookups of several million items
    resident_index_bytes: int = 512 * _MIB  # A reader holds so large an index: a million texts'.
    lease_renewal_seconds: float = 30.0
    lease_expiry_seconds: float = 30 * 60  # twice the clock skew that S3 accepts
    size_history_runs: int = 90  # the most runs that the table `sizes` keeps
    size_history_rows: int = 1_000_000  # and the most rows

    # --- Features, clusters and duplicates ---
    word2vec_corpus_words: int = 20_000_000  # One thread trains, since several are not repeatable.
    # The least and the most texts that `distilled` is fitted to. One task holds their vectors.
    distillation_rows: tuple[int, int] = (20_000, 65_536)
    min_warm_start_rows: int = 2**14  # of the sample on which centroids are refreshed
    vote_single_task_rows: int = 20_000  # of neighbour lists, which vote without being scheduled
    assign_rows: int = 16_384  # that `assign` takes at once, and without starting workers
    duplicate_partition_rows: int = 8_192  # candidates that one task compares pair by pair
    duplicate_single_task_rows: int = 10_000  # Up to here, scheduling costs more than the work.
    profile_cells: int = 2_000_000  # in the profiles' sample, which one task compares in a second
    nightly_profile_cells: int = 200_000  # Up to here, every run makes the profiles anew.

    # --- The neighbour index ---
    shard_bytes: int = 128 * _MIB  # of rows and their neighbour lists; a task needs 3 times it
    min_shard_rows: int = 1024
    max_shard_rows: int = 1 << 18  # above, comparing a query with every centroid costs too much
    exact_search_rows: int = 6000  # Up to here, the search is exact.
    index_task_bytes: int = 32 * _MIB  # Small files are read together, or they make small tasks.

    # --- Labels and the report ---
    max_picks: int = 25_000  # in one round; with their candidate pool, a worker peaks near 1 GiB
    pick_pool_rows: int = 20_000  # candidates, from which one core picks in a few seconds
    pick_pool_values: int = 2**24  # of their vectors: 64 MiB, which a task holds four times over
    sample_pool_rows: int = 1_000_000  # candidates for `sample`, whose keys one task holds
    sample_block_rows: int = 4096  # of them that are compared with each other
    label_studio_tasks: int = 250_000  # the most that Label Studio imports from one file
    label_studio_bytes: int = 50_000_000  # and the largest such file
    app_search_rows: int = 32_768  # of the index, which a search in the app reads in about 0.1 s
    report_bytes: int = 28_000_000  # Texts are cut shorter until the page's data fits.

    # --- Waiting ---
    storage_retry_seconds: float = 0.5  # It doubles, so the waits outlast a server's restart.
    stage_retry_seconds: tuple[float, ...] = (10, 60)  # for a flow, once those retries are spent
    webhook_retry_seconds: float = 0.25  # It doubles too.
    webhook_deadline_seconds: float = 10.0  # for all attempts, by which a dead hook delays exit
    process_stop_seconds: float = 10  # after which a child process is killed
    watchdog_poll_seconds: float = 3.0
    worker_paused_seconds: float = 10.0  # A worker that has results to spill is done by then.
    worker_stuck_seconds: float = 300.0  # where the scheduler has no `worker-ttl`
    no_worker_seconds: float = 600  # for a new worker when all are gone: it may need a new machine

    @contextmanager
    def override(self, **values: Any) -> Iterator[None]:
        """Use other values within a `with` block. An unknown name raises a TypeError."""
        before = {name: value for name, value in vars(self).items() if name in values}
        vars(self).update(vars(replace(self, **values)))
        try:
            yield
        finally:
            vars(self).update(before)


SIZES = Sizes()
