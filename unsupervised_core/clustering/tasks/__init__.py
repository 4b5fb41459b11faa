"""The Dask graphs of clustering. Each pass maps a kernel over the chunks, and adds up in a tree."""
