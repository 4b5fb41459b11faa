"""Files on a disk, in an object store or on a web server, as one `Source`.

`listing` finds the files. `backups`, `saved_datasets` and `unsupported` set aside or refuse some,
and `selection` decides which of the rest are the data. `partitions` reads each through its format's
module in `readers`, which gets at the bytes through `opening` and `text`. `joined_arrays` reads a
table together with its .npy files.
"""
