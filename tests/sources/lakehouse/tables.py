"""One way to change a table of each format, through that format's own library."""

from pathlib import Path

import pyarrow as pa


class Delta:
    def __init__(self, folder, rows, **options):
        import deltalake

        self.path, self._library = folder / "delta", deltalake
        deltalake.write_deltalake(self.path, rows, **options)

    @property
    def table(self):
        return self._library.DeltaTable(self.path)

    def append(self, rows):
        self._library.write_deltalake(self.path, rows, mode="append", schema_mode="merge")

    def delete(self, where):
        self.table.delete(where)

    def update(self, rows):
        merge = self.table.merge(rows, "old.id = new.id", source_alias="new", target_alias="old")
        merge.when_matched_update_all().execute()

    def compact(self):
        self.table.optimize.compact()

    def rows(self):
        return pa.table(self.table.scan())

    def data_files(self):
        return set(self.path.rglob("part-*.parquet"))


class Iceberg:
    def __init__(self, folder, rows):
        from pyiceberg.catalog.sql import SqlCatalog

        self.settings = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": folder.as_uri()}
        self.catalog = SqlCatalog("lake", **self.settings)
        self.catalog.create_namespace("shop")
        self.table = self.catalog.create_table("shop.tickets", rows.schema)
        self.path = Path(self.table.location().removeprefix("file://"))
        self.append(rows)

    def append(self, rows):
        self.table.append(rows)

    def delete(self, where):
        self.table.delete(where)

    def update(self, rows):
        self.table.overwrite(rows, f"id in {tuple(rows['id'].to_pylist())}")

    def compact(self):
        self.table.overwrite(self.rows().combine_chunks())

    def rows(self):
        return self.table.scan().to_arrow()

    def data_files(self):
        return set(self.path.rglob("data/**/*.parquet"))


class Lance:
    def __init__(self, folder, rows):
        import lance

        self.path, self._library = folder / "tickets.lance", lance
        lance.write_dataset(rows, self.path)

    @property
    def table(self):
        return self._library.dataset(self.path)

    def append(self, rows):
        self._library.write_dataset(rows, self.path, mode="append")

    def delete(self, where):
        self.table.delete(where)

    def update(self, rows):
        self.table.merge_insert("id").when_matched_update_all().execute(rows)

    def compact(self):
        self.table.optimize.compact_files()

    def rows(self):
        return self.table.to_table()

    def data_files(self):
        return set(self.path.glob("data/*.lance"))


FORMATS = [Delta, Iceberg, Lance]
