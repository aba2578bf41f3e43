"""How a multi-layer perceptron is trained."""

import math
from typing import NamedTuple

from fastml import _checks

AUTO_BATCH = 200


class Training(NamedTuple):
    """The settings of `fit_mlp` and `update_mlp`.

    `fastml.neural_network.MLPClassifier` describes each in full.

    Parameters
    ----------
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
        The optimiser.
    alpha : float, default=1e-4
        The strength of the L2 penalty.
    batch_size : int or "auto", default=200
        The number of rows in a step of Adam or SGD.
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        The schedule of SGD's learning rate.
    learning_rate_init : float, default=1e-3
        The initial learning rate.
    power_t : float, default=0.5
        The exponent of "invscaling".
    max_iter : int, default=200
        The most epochs, or iterations of L-BFGS.
    shuffle : bool, default=True
        Whether to shuffle the rows in each epoch.
    tol : float, default=1e-4
        The least improvement that counts, or the gradient at which L-BFGS stops.
    verbose : int, default=0
        Above zero, show a progress bar.
    momentum : float, default=0.9
        SGD's momentum.
    nesterovs_momentum : bool, default=True
        Whether SGD uses Nesterov's momentum.
    beta_1, beta_2 : float, default=0.9 and 0.999
        The decay rates of Adam's first and second moments.
    epsilon : float, default=1e-8
        The constant added to Adam's divisor.
    n_iter_no_change : int or inf, default=10
        Training stops after more epochs than this without improvement.
    max_fun : int, default=15000
        The most evaluations of the loss by L-BFGS.
    """

    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int = AUTO_BATCH  # or "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    tol: float = 1e-4
    verbose: int = 0
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10  # or infinity
    max_fun: int = 15_000

    def checked(self) -> "Training":
        """Check the settings.

        Returns
        -------
        Training
            The same settings, with a number for a `batch_size` of "auto".
        """
        batch_size, patience = self.batch_size, self.n_iter_no_change
        if isinstance(batch_size, str):
            _checks.choice("batch_size, if not an integer,", batch_size, ("auto",))
            batch_size = AUTO_BATCH
        schedules = "constant", "invscaling", "adaptive"
        return Training(
            _checks.choice("solver", self.solver, ("adam", "sgd", "lbfgs")),
            _checks.real("alpha", self.alpha, 0),
            _checks.integer("batch_size", batch_size, 1),
            _checks.choice("learning_rate", self.learning_rate, schedules),
            _checks.real("learning_rate_init", self.learning_rate_init, 0, ends="()"),
            _checks.real("power_t", self.power_t, 0),
            _checks.integer("max_iter", self.max_iter, 1),
            _checks.boolean("shuffle", self.shuffle),
            _checks.real("tol", self.tol, 0),
            _checks.verbosity(self.verbose),
            _checks.real("momentum", self.momentum, 0, 1, ends="[]"),
            _checks.boolean("nesterovs_momentum", self.nesterovs_momentum),
            _checks.real("beta_1", self.beta_1, 0, 1),
            _checks.real("beta_2", self.beta_2, 0, 1),
            _checks.real("epsilon", self.epsilon, 0, ends="()"),
            patience if patience == math.inf else _checks.integer("n_iter_no_change", patience, 1),
            _checks.integer("max_fun", self.max_fun, 1),
        )
