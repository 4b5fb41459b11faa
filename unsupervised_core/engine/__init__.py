"""The execution layer, over Dask. It knows no capability, and does not import the store.

A capability builds its graph from plain functions with `tasks.call`, combines results with
`tasks.tree_reduce`, moves rows between tasks with `shuffle`, joins them within a task with `sql`,
and runs the graph with a `tasks.Executor`. The estimators take a NumPy or a Dask array through
`validation`, and map and reduce over it with `arrays`. `cluster` starts and watches the workers,
and `devices` puts the heavy steps on a GPU.

The shape of every graph follows from the data and from `sizes`, never from the number of workers,
unless that cannot change a result. Start reading at `tasks`.
"""
