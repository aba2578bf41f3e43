"""A genetic search over subsets: tournaments, uniform crossover, mutation and elitism."""

from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._runtime.progress import Advance
from fastml._typing import Array, Seed
from fastml.feature_selection._engine import SubsetScorer, comparable_means, first_best
from fastml.feature_selection._wrapper import SearchPath, _Wrapper, feature_count

BYTES_PER_GENE = 32  # the random numbers and ranks of a generation, at their peak


class GeneticSelector(_Wrapper):
    """Search subsets of the columns with a genetic algorithm, by cross-validated score.

    It can find columns that help only together, which a greedy search misses. Of two subsets
    that are equally fit, the smaller wins.

    Parameters
    ----------
    estimator : estimator
        The model that is cross-validated on each subset. Write its parameters for the whole of X.
    population_size : int, default=30
        The number of subsets in each generation.
    n_generations : int, default=20
        The number of generations after the first, which is random.
    max_features : int or float, optional
        The most columns that a subset may have, as a number or a fraction.
    feature_penalty : float, default=0
        A subset's fitness is its score, less this for each column.
    crossover_probability : float, default=0.9
        The probability that a child has two parents, and takes each column's state from either.
    mutation_probability : float, optional
        The probability that each column of a child is flipped; by default 1 / n_features.
    tournament_size : int, default=3
        A parent is the fittest of this many subsets, drawn at random.
    n_elites : int, default=1
        The number of fittest subsets that pass into the next generation unchanged; at least one.
    n_iter_no_change : int, optional
        Stop after this many generations with the same fittest subset.
    random_state : int, RandomState or None
        The seed of the search.
    scoring : str or callable, optional
        As in scikit-learn; by default the estimator's `score`.
    cv : int, splitter or iterable of (train, test), optional
        The default is five folds, stratified for a classifier.
    n_jobs : int, optional
        The most fits at once, as in `model_selection.GridSearchCV`. No result depends on it.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    support_ : ndarray of bool, of shape (n_features,)
        The mask of the selected columns.
    score_ : float
        The mean score of the selected columns, on the very folds that chose them. It is therefore
        too high, even far too high among many columns, and is no estimate for new data.
    history_ : dict of ndarray
        The size, mean score, standard deviation over the folds and mask of each generation's
        fittest subset, under "n_features", "score", "score_std" and "support".
    best_step_ : int
        The index of the selected entry in `history_`.
    n_subsets_scored_ : int
        The number of distinct subsets that were cross-validated.

    References
    ----------
    W. Siedlecki and J. Sklansky, "A note on genetic algorithms for large-scale feature selection",
    Pattern Recognition Letters 10, 1989.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml.feature_selection import GeneticSelector
    >>> from fastml.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> selector = GeneticSelector(GaussianNB(), max_features=1, n_generations=2, random_state=0)
    >>> selector.fit(X, y).get_support(indices=True)
    array([3])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        population_size: int = 30,
        n_generations: int = 20,
        max_features: float | None = None,
        feature_penalty: float = 0.0,
        crossover_probability: float = 0.9,
        mutation_probability: float | None = None,
        tournament_size: int = 3,
        n_elites: int = 1,
        n_iter_no_change: int | None = None,
        random_state: Seed = None,
        scoring: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.population_size = population_size
        self.n_generations = n_generations
        self.max_features = max_features
        self.feature_penalty = feature_penalty
        self.crossover_probability = crossover_probability
        self.mutation_probability = mutation_probability
        self.tournament_size = tournament_size
        self.n_elites = n_elites
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state
        self.scoring = scoring
        self.cv = cv
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _search(self, engine: SubsetScorer, advance: Advance) -> SearchPath:
        operators = self._operators()
        n_generations = _checks.integer("n_generations", self.n_generations, 0)
        penalty = _checks.real("feature_penalty", self.feature_penalty, 0)
        patience = None
        if self.n_iter_no_change is not None:
            patience = _checks.integer("n_iter_no_change", self.n_iter_no_change, 1)

        population = _ranked(operators.initial_population(), engine, penalty)
        fittest, found_in = [population[0].copy()], 0
        for generation in range(1, n_generations + 1):
            population = _ranked(operators.next_generation(population), engine, penalty)
            fittest.append(population[0].copy())
            advance(score=comparable_means(engine.scores(fittest[-1:]))[0])
            if not np.array_equal(fittest[-1], fittest[-2]):
                found_in = generation
            elif generation - found_in == patience:
                break
        return SearchPath(fittest, found_in)

    def _operators(self) -> "_GeneticOperators":
        d, size = self.n_features_in_, _checks.integer("population_size", self.population_size, 2)
        _checks.check_memory(f"A population of {size} subsets", BYTES_PER_GENE * size * d)
        mutation = 1 / d if self.mutation_probability is None else self.mutation_probability
        return _GeneticOperators(
            (size, d),
            feature_count("max_features", self.max_features, d) or d,
            _checks.real("crossover_probability", self.crossover_probability, 0, 1, ends="[]"),
            _checks.real("mutation_probability", mutation, 0, 1, ends="[]"),
            _checks.integer("tournament_size", self.tournament_size, 1),
            _checks.integer("n_elites", self.n_elites, 1, size - 1),
            _checks.random_state(self.random_state),
        )


class _GeneticOperators(NamedTuple):
    """Selection, crossover and mutation of a population: a boolean array with a subset per row."""

    shape: tuple[int, int]
    max_features: int
    crossover: float
    mutation: float
    tournament_size: int
    n_elites: int
    rng: np.random.RandomState

    def initial_population(self) -> Array:
        """Return random subsets of uniformly drawn sizes, so that small ones are tried at once."""
        sizes = self.rng.randint(1, self.max_features + 1, self.shape[0])
        return self._resized(np.zeros(self.shape, bool), sizes)

    def next_generation(self, ranked: Array) -> Array:
        """Return the elites and the children of a population that is sorted fittest first."""
        rng, n, d = self.rng, self.shape[0] - self.n_elites, self.shape[1]
        mothers, fathers = ranked[
            rng.randint(len(ranked), size=(self.tournament_size, 2, n)).min(0)
        ]
        from_father = (rng.rand(n, 1) < self.crossover) & (rng.rand(n, d) < 0.5)
        children = np.where(from_father, fathers, mothers) ^ (rng.rand(n, d) < self.mutation)
        children = self._resized(children, children.sum(axis=1).clip(1, self.max_features))
        return np.vstack([ranked[: self.n_elites], children])

    def _resized(self, subsets: Array, sizes: Array) -> Array:
        """Return the subsets with random columns added or dropped, until each has its size."""
        ranks = (self.rng.rand(*subsets.shape) - subsets).argsort(axis=1).argsort(axis=1)
        return ranks < sizes[:, None]


def _ranked(population: Array, engine: SubsetScorer, penalty: float) -> Array:
    """Return the population sorted fittest first. Ties go to the smaller subset, then the older."""
    population = population[population.sum(axis=1).argsort(kind="stable")]
    means = comparable_means(engine.scores(population))
    fitness = means - penalty * population.sum(axis=1)
    fitness[first_best(fitness)] = np.inf
    return np.asarray(population[(-fitness).argsort(kind="stable")])
