"""k-means by Lloyd's algorithm (1982), with the bounds of Yinyang k-means (Ding and others, 2015).

Each iteration assigns every row to its nearest centre, and then moves every centre to the mean of
its rows. The labels are always those that direct float64 differences give, but few such differences
are computed:

1. Skip. A row keeps an upper bound on the distance to its centre, and a lower bound for each group
   of centres. With one group this is Hamerly's bound (2010). A row whose upper bound is below all
   its lower bounds keeps its label and is not read. With few columns and one group, only the
   centres near a row's own wear its lower bound down.
2. Screen. The other rows are centred, packed one row to a vector lane, and scored against the
   centres in float32 register tiles, with the argmin fused in.
3. Decide. Where the screen's rounding bound leaves the winner in doubt, float64 differences decide.
4. Update. Only rows that changed cluster alter the sums, which are float64 and taken about each
   centre.

Sparse rows have one group, and are screened without centring. Both steps cost time in proportion to
their stored values. The exception is a row that shares with a centre a value of about 1e10 times
their distance or more: it is measured over all columns.

Files
-----
- `fit` has the entry points, `lloyd` the loop and the stopping rule, and `result` what they return.
- `seeding` draws the starting centres, by greedy k-means++ or at random.
- `assign` keeps the bounds, `groups` sorts the centres into groups, `screen` prepares them for the
  screen, and `distances` computes exact distances. The searches are in `_kernels/kmeans/`.
- `update` keeps the sums, and `empty_clusters` relocates clusters that have lost all their rows.
- `predict` applies fitted centres to new rows, and adds batches to them.
- `small`, `sparse` and `sparse_screen` serve the routes below.

Routes
------
With n rows, d columns and k centres, `lloyd.choose_route` picks the route of a fit:

- "small" runs plain iterations in one kernel call, if n k (d + 32) <= 2^20 and the table is dense
  and not on Dask. It hands the run over to "bounds" if a cluster becomes empty, if 300 iterations
  are too few, or if the table has several blocks.
- "wide" has groups of as few as four centres, and screens by float32 differences along a row. It is
  taken for dense rows if d >= 128, k >= 24, and memory allows groups of half the size of "bounds".
- "bounds" is the method above.

A dense table in memory is cut into at most 16 blocks if n k (d + 32) <= 2^32. Several starts run
side by side if the table is in memory and 2^24 <= n k (d + 32) <= 2^29, there is a start for every
two blocks, each run needs at most about 8 MB, and no progress is shown.

`predict.choose_route` picks the route of a prediction. All of them give the same labels:

- "narrow" computes every distance directly, for dense rows with (k + 8)(d + 2) <= 160.
- "sparse_screen" screens sparse rows by dot products under a rounding bound, and measures only the
  rows left in doubt. It is taken if k <= 4, if d >= 2^14, or if n and the number of stored values
  sum to at most 4 d.
- "general" is one assignment step of a fit.

Two shortcuts apply within these routes. Up to four rows are measured against the centres without
packing those. And the columns that no sparse row uses are dropped, in predictions and in fits that
draw their own start, if they are at least a quarter of all columns and k d is at least 2^15 and at
least the number of stored values.

Memory
------
A fit adds 16 bytes for each row, and 4 for each further group of centres. The lower bounds take at
most half of a row's own bytes, or sqrt(k) bytes if that is more. Starts that run side by side each
keep their own bounds.
"""

from fastml.solvers.kmeans.assign import CentreAssigner
from fastml.solvers.kmeans.distances import checked_moments
from fastml.solvers.kmeans.fit import cluster_blocks, fit_kmeans, seed_kmeans
from fastml.solvers.kmeans.predict import (
    centre_distances,
    kmeans_inertia,
    nearest_centres,
    update_kmeans,
)
from fastml.solvers.kmeans.result import KMeansResult
from fastml.solvers.kmeans.seeding import kmeans_plusplus, random_rows

__all__ = [
    "CentreAssigner",
    "KMeansResult",
    "centre_distances",
    "checked_moments",
    "cluster_blocks",
    "fit_kmeans",
    "kmeans_inertia",
    "kmeans_plusplus",
    "nearest_centres",
    "random_rows",
    "seed_kmeans",
    "update_kmeans",
]
