"""Cross-validation that keeps subjects apart, also in the splits that an estimator makes itself.

A subject is one value of `groups`. No subject may be on both sides of a split.

- `splits` turns any `cv` into checked folds, and has the `SubjectSplitter`.
- `nested` fits a clone whose own splitters are replaced by a `SubjectSplitter`.
- `hidden_splits` refuses an estimator that holds out rows without a splitter.
- `weights` has sample weights routed to the parts of an estimator.
- `fold_data` cuts the data to a fold. `study` holds an estimator with its data, and fits it there.
- `parallel` runs fits side by side. `candidates` groups those of a search by what they can share,
  and `trials` fits and scores them.
- `scores` scores a fold, with NaN where the score is undefined. `error_scores` scores a search's
  candidate, with `error_score` where that fails.
"""
