"""Multi-layer perceptrons, trained by back-propagation (Rumelhart, Hinton and Williams, 1986).

The optimiser is Adam (Kingma and Ba, 2015), SGD with momentum, or SciPy's L-BFGS. All parameters
lie in one flat array. Everything between the matrix multiplications is a compiled pass over buffers
that are reused: the intercepts with the activation; the loss with its derivative; the activation's
derivative with the intercepts' gradient; and the penalty, the moments and the update, for all
layers at once.

Files
-----
- `fit`: the entry points, the loop over epochs with early stopping, and L-BFGS.
- `settings`: the training parameters and their checks.
- `network`: the model, its random start and the forward pass.
- `objective`: the loss and its gradient, by back-propagation.
- `descent`: an epoch of Adam or SGD, the learning rate's schedule and the stopping rule.
- `matmul`: a layer's matrix multiplications.

Routes
------
`matmul.choose_route` gives "blas" for a multiplication of up to 2^18 multiply-adds, which BLAS
keeps on one thread. Larger ones take "tiles", fastml's own kernel, whose bits do not depend on the
number of threads. They are split among threads from about 17 million multiply-adds in float32, or
half that in float64. L-BFGS, and a prediction of up to four rows, always use BLAS and its threads.
"""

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
