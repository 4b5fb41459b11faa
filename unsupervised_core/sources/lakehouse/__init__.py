"""Delta, Iceberg and Lance tables: the live rows of one snapshot.

`tables` opens an input that `logs` recognises. Each format's module has its library list the
snapshot's data files, and makes a partition of each. Its version covers the file, its deleted rows
and the table's schema, so a later night reads only the partitions that a commit has touched.
"""
