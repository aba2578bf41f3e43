"""Run code that was written for scikit-learn on fastml's estimators."""
