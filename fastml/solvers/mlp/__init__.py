"""Multi-layer perceptrons, trained by Adam or SGD (`descent`), or by L-BFGS."""

from fastml.solvers.mlp.descent import DescentState
from fastml.solvers.mlp.fit import MLPResult, fit_mlp, update_mlp
from fastml.solvers.mlp.network import Network, checked_network, initial_network, network_scores
from fastml.solvers.mlp.settings import Training

__all__ = [
    "DescentState",
    "MLPResult",
    "Network",
    "Training",
    "checked_network",
    "fit_mlp",
    "initial_network",
    "network_scores",
    "update_mlp",
]
