"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), exactly, in memory linear in the rows.

The clusters are the connected components of the core points. Three passes find them without storing
all neighbours: count each row's neighbours, unite the neighbouring core points, and assign the
border points.

Files
-----
fit
    The definition of the labels, the entry points, and `choose_route`. Begin here.
density
    The rule that makes a row a core point.
kdtree, brute, precomputed
    The passes over a k-d tree, over the distance engine's tiles, and over a stored sparse graph.

Routes
------
The first route that applies is taken. All give the same labels. A prediction chooses in the same
way by its core points, but never takes "products".

"products" (`brute`)
    Dense rows under the Euclidean or cosine distance, with 128 columns or more, and at most four
    times as many rows and 8,192 rows. Above 32,768 columns it needs 64 rows. Each pair is screened
    once by float32 matrix multiplication. That takes a float32 copy of X and a byte for each pair,
    and a table in Fortran order is first copied. If the bound leaves over 1/16 of the pairs
    uncertain, the next route that applies takes over.
"long_rows" (`brute`)
    At most 256 dense rows of at least 4,096 columns, if p is 1, 2 or infinite. A tree would take a
    kilobyte a column, so all distances are summed in float64 over blocks of columns, in a few
    n x n matrices.
"tree" (`kdtree`)
    Dense rows under a p-norm, the cosine or the haversine distance; above 128 columns, only if p
    is 1, 2 or infinite. Sparse rows that are about half full, or have only a few columns, count as
    dense. The tree is in float32 and is freed before the fit returns. Each thread takes 640 bytes
    a column. From 16 columns on, a trial on 16 leaves decides whether counts stop early or each
    pair is measured once, and the core points get their own tree if they are under 3/4 of the rows.
"graph" (`precomputed`)
    A sparse precomputed matrix.
"scan" (`brute`)
    All else: sparse rows through an inverted index, SciPy's metrics and callables pair by pair, and
    a dense precomputed matrix, which is read in place if it holds C-ordered floats.

The routes of `brute` keep up to 2^20 neighbours from the count, in 4 bytes each. If there are more,
they compute the distances from the core points again.
"""

from fastml.solvers.dbscan.fit import DBSCANResult, dbscan_predictor, fit_dbscan, predict_dbscan

__all__ = ["DBSCANResult", "dbscan_predictor", "fit_dbscan", "predict_dbscan"]
