"""Folds that keep subjects apart, also inside an estimator, and the fits and scores on them."""
