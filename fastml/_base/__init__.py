"""What estimators share: their base class, their storage, and the reading of their input.

- `estimator.py` has the base class, which validates input and makes fits atomic.
- `blockwise.py` extends predictions and scores to memory maps and Dask collections.
- `inputs/` reads tables, labels and groups.
- `stored.py` versions and checks stored models.
"""
