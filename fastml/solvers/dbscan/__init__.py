"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), exactly, in memory linear in the rows.

`fit` defines the clusters without an order of visits, and chooses the route.

Routes: searches of a k-d tree (`kdtree`); a scan of all rows, for other metrics and for few rows of
many columns (`brute`); and a stored sparse graph (`precomputed`). All give the same labels.
"""

from fastml.solvers.dbscan.fit import DBSCANResult, dbscan_predictor, fit_dbscan, predict_dbscan

__all__ = ["DBSCANResult", "dbscan_predictor", "fit_dbscan", "predict_dbscan"]
