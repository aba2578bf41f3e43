"""Support vector machines by sequential minimal optimisation (SMO).

`smo` solves the dual problem by working sets, with shrinking (Joachims, 1999). The choice of pairs
within a working set is in `_kernels/svm/smo.py`. `training` solves each pair of classes.

Routes: many small pairs of classes share kernel calls (`class_pairs`). A linear kernel on many rows
first tries a few steps of SMO, and otherwise starts from Newton's method on the weights (`primal`).
A prediction for a few rows reads the model in place (`few_rows`).
"""

from fastml.solvers.svm.data import CALLED_SHARE, Kernel
from fastml.solvers.svm.fit import SupportVectorMachine, fit_svm, fit_svr, row_weights
from fastml.solvers.svm.predict import Votes, checked_model, svm_decision, svm_votes
from fastml.solvers.svm.tables import checked_rows

__all__ = [
    "CALLED_SHARE",
    "Kernel",
    "SupportVectorMachine",
    "Votes",
    "checked_model",
    "checked_rows",
    "fit_svm",
    "fit_svr",
    "row_weights",
    "svm_decision",
    "svm_votes",
]
