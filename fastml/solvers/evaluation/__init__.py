"""Folds and bootstrap resamples of whole subjects.

`folds` stratifies by scikit-learn's greedy rule. Subjects are taken in the order of the falling
spread of their class counts. Each joins the fold that leaves the least imbalance, which is the
standard deviation over the folds of a class's share, averaged over the classes.

`bootstrap` is the cluster bootstrap. A resample is the number of copies of each subject, which
multiplies the weights of its rows, so the rows are sorted only once for all resamples.
"""

from fastml.solvers.evaluation.bootstrap import bootstrap_risk_scores, resample_subjects
from fastml.solvers.evaluation.folds import stratified_subject_folds

__all__ = ["bootstrap_risk_scores", "resample_subjects", "stratified_subject_folds"]
