"""Random forests, extremely randomised trees and gradient boosting."""

from fastml.ensemble._boosting import GradientBoostingClassifier, GradientBoostingRegressor
from fastml.ensemble._extra_trees import ExtraTreesClassifier, ExtraTreesRegressor
from fastml.ensemble._forest import RandomForestClassifier, RandomForestRegressor

__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
