"""Decision trees."""

from fastml.tree._c45 import C45Classifier
from fastml.tree._cart import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = ["C45Classifier", "DecisionTreeClassifier", "DecisionTreeRegressor"]
