"""A genetic search over subsets: tournaments, uniform crossover, mutation and elitism."""

from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._runtime.progress import Advance
from fastml._typing import Array, Seed
from fastml.feature_selection._engine import SubsetScorer, first_best, merits
from fastml.feature_selection._wrapper import Path, _Wrapper, feature_count

BYTES_PER_GENE = 32  # the random numbers and ranks of a generation, at their peak


class GeneticSelector(_Wrapper):
    """Breed subsets of the columns for their cross-validated score.

    It can find columns that help only together, which a greedy search misses. Of two subsets
    that are equally fit, the smaller wins.

    Parameters
    ----------
    estimator : estimator
    population_size : int, default=30
    n_generations : int, default=20
        Bred after the first, which is random.
    max_features : int or float, optional
        The most columns that a subset may have, as a number or a share.
    feature_penalty : float, default=0
        A subset's fitness is its score, less this for each column.
    crossover_probability : float, default=0.9
        That a child has two parents, and takes each column's state from either.
    mutation_probability : float, optional
        That a child's column is flipped; by default one over the number of columns.
    tournament_size : int, default=3
        A parent is the fittest of so many subsets, drawn at random.
    n_elites : int, default=1
        The fittest subsets, which pass into the next generation unchanged. At least one.
    n_iter_no_change : int, optional
        Stop after so many generations with the same fittest subset.
    random_state : int, RandomState or None
    scoring : str or callable, optional
        As in scikit-learn; by default the estimator's `score`.
    cv : int, splitter or iterable of (train, test), optional
        The default is five folds, stratified for a classifier.
    n_jobs : int, optional
        The number of fits that joblib runs at once. No result depends on it.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    support_ : ndarray of bool, of shape (n_features,)
    score_ : float
        The mean score of the selected columns, on the very folds that chose them. It is therefore
        too high, even far too high among many columns, and is no estimate for new data.
    history_ : dict of ndarray
        "n_features", "score", "score_std" and "support", of each generation's fittest.
    best_step_ : int
        The entry that was selected.
    n_subsets_scored_ : int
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

    def _search(self, engine: SubsetScorer, advance: Advance) -> Path:
        breeder = self._breeder()
        n_generations = _checks.integer("n_generations", self.n_generations, 0)
        penalty = _checks.real("feature_penalty", self.feature_penalty, 0)
        patience = None
        if self.n_iter_no_change is not None:
            patience = _checks.integer("n_iter_no_change", self.n_iter_no_change, 1)

        population = _ranked(breeder.founders(), engine, penalty)
        fittest, found_in = [population[0].copy()], 0
        for generation in range(1, n_generations + 1):
            population = _ranked(breeder.offspring(population), engine, penalty)
            fittest.append(population[0].copy())
            advance(score=merits(engine.scores(fittest[-1:]))[0])
            if not np.array_equal(fittest[-1], fittest[-2]):
                found_in = generation
            elif generation - found_in == patience:
                break
        return Path(fittest, found_in)

    def _breeder(self) -> "_Breeder":
        d, size = self.n_features_in_, _checks.integer("population_size", self.population_size, 2)
        _checks.affordable(f"A population of {size} subsets", BYTES_PER_GENE * size * d)
        mutation = 1 / d if self.mutation_probability is None else self.mutation_probability
        return _Breeder(
            (size, d),
            feature_count("max_features", self.max_features, d) or d,
            _checks.real("crossover_probability", self.crossover_probability, 0, 1, ends="[]"),
            _checks.real("mutation_probability", mutation, 0, 1, ends="[]"),
            _checks.integer("tournament_size", self.tournament_size, 1),
            _checks.integer("n_elites", self.n_elites, 1, size - 1),
            _checks.random_state(self.random_state),
        )


class _Breeder(NamedTuple):
    """A population is a table of booleans, with a subset in each row."""

    shape: tuple[int, int]
    max_features: int
    crossover: float
    mutation: float
    tournament_size: int
    n_elites: int
    rng: np.random.RandomState

    def founders(self) -> Array:
        """Subsets of every size are equally likely, so that small ones are tried from the start."""
        sizes = self.rng.randint(1, self.max_features + 1, self.shape[0])
        return self._resized(np.zeros(self.shape, bool), sizes)

    def offspring(self, ranked: Array) -> Array:
        """The next generation of a population whose fittest come first."""
        rng, n, d = self.rng, self.shape[0] - self.n_elites, self.shape[1]
        mothers, fathers = ranked[
            rng.randint(len(ranked), size=(self.tournament_size, 2, n)).min(0)
        ]
        from_father = (rng.rand(n, 1) < self.crossover) & (rng.rand(n, d) < 0.5)
        children = np.where(from_father, fathers, mothers) ^ (rng.rand(n, d) < self.mutation)
        children = self._resized(children, children.sum(axis=1).clip(1, self.max_features))
        return np.vstack([ranked[: self.n_elites], children])

    def _resized(self, subsets: Array, sizes: Array) -> Array:
        """Add or drop random columns, until each subset has its size."""
        places = (self.rng.rand(*subsets.shape) - subsets).argsort(axis=1).argsort(axis=1)
        return places < sizes[:, None]


def _ranked(population: Array, engine: SubsetScorer, penalty: float) -> Array:
    """The fittest first. Ties go to the smaller subset, and then to the older."""
    population = population[population.sum(axis=1).argsort(kind="stable")]
    means = merits(engine.scores(population))
    fitness = means - penalty * population.sum(axis=1)
    fitness[first_best(fitness)] = np.inf
    return np.asarray(population[(-fitness).argsort(kind="stable")])
