"""Blocks over Dask collections. Importing a module of this package imports Dask.

- `rows.py` reads arrays, frames and series as task graphs of NumPy chunks.
- `aligned.py` matches the chunks of y and the weights with those of X.
- `shuffle.py` finds Dask's shuffles, and makes their order stable.
- `blocks.py` runs the passes, and `parcel.py` sends their functions to the workers.

Input
-----
Chunks may be uneven, empty, split by column, or of unknown length, which costs one more reading.
An array that declares float32 and holds float64 chunks is refused. Beside a shuffled X, the arrays
of the same frame (from `.values` or `to_dask_array`) are compared with it in one more reading, and
refused if Dask has partitioned them differently, as it may with Parquet files. A y in memory, or
persisted apart, is refused unless the data fixes the order, as a sort by a unique key does. Lazy
results have the same order in every computation.

Each task uses one thread and the backend of the caller's configuration. The workers' processors
may differ from the client's.

Routes
------
With a client, `blocks.choose_route` has the workers hold a table of up to half their memory
("persist"). A larger one is computed again in every pass ("recompute"), as is any table without a
client or before the first worker has started.

Traffic
-------
A pass sends the model to each chunk and gets sums back. Workers merge those sixteen at a time, so
at most sixteen reach the client. For k clusters, components or scores, and d columns:

===========================  ================  ===============  ===================================
pass                         bytes to a chunk  bytes back       passes in a fit
===========================  ================  ===============  ===================================
k-means                      24 k d            8 k d            one an iteration
EM, full covariances         8 k d^2           8 k d^2          one an iteration
least squares, ridge, lasso  32 d              8 d^2            usually three: y, moments, Gram
logistic gradient            8 k d             8 k d            one a step
logistic Hessian             8 k d             4 k (k + 1) d^2  one a Newton round
===========================  ================  ===============  ===================================

k-means++ takes k passes, each with two visits to a few chunks. Each task adds a few kilobytes of
its own. None of this depends on the number of rows in a chunk.

As an estimate, a billion rows of 32 float64 columns are 1,000 chunks of 256 MB. With 64 clusters an
iteration of k-means moves about 70 kB for each chunk, or 70 MB in all, which takes under a second
on a gigabit link. At about a millisecond a task, Dask's scheduler adds another second. Reading the
table takes 100 cores a few tenths of a second if their memory holds it.
"""
