"""Logistic regression by Newton's method (`newton`), which ends on a `duality_gap`."""
