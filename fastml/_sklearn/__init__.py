"""Conversions to and from scikit-learn's models. No other package uses its private names.

- `counterparts.py` lists the classes that both libraries have, and moves state between two models.
- `families/` knows the fitted state of each class on both sides, in the form of `transfer.py`.
- `parameters.py` translates the parameters, and `settings.py` what else a user has set.
- `convert.py` has `to_sklearn` and `from_sklearn`. They find the models inside an estimator by
  the walks of `conversions.py`, which are deep copies of `copying.py`.
- `steps.py`, `vectorisers.py`, `fit_tasks.py` and `scorers.py` serve the patch and the searches.
- `originals.py` finds scikit-learn's classes, also where another tool has replaced them.
- `private.py` and `boosting.py` let fastml's trees and ensembles extend scikit-learn's.

Estimators import `private.py`, so this package finds their classes by name.
"""
