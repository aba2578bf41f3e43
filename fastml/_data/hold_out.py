"""Choose rows, or whole subjects, to hold out, stratified by class."""

import numpy as np

from fastml._typing import Array


def held_out(strata: Array, fraction: float, generator: np.random.RandomState) -> Array:
    """Return a random mask of `fraction` of the rows or subjects, stratified by `strata`."""
    order = generator.permutation(len(strata))
    order = order[strata[order].argsort(kind="stable")]
    held = np.empty(len(order), bool)
    held[order] = np.diff((np.arange(len(order) + 1) * fraction).astype(np.int64))
    return held


def held_out_subjects(
    classes: Array, subjects: Array, fraction: float, generator: np.random.RandomState
) -> Array:
    """Return a mask of the rows of `fraction` of the subjects. Each side gets at least one."""
    subjects = np.unique(subjects, return_inverse=True)[1]
    if subjects.max() == 0:
        raise ValueError("groups must name at least two subjects, to hold one out.")
    strata = rarest_classes(classes, subjects)
    sizes = np.bincount(strata)
    # The only subject of a class stays, or the model could not learn that class at all.
    held = held_out(strata, fraction, generator) & (sizes[strata] > 1)
    if not held.any():
        held[generator.choice(np.flatnonzero(strata == sizes.argmax()))] = True
    return np.asarray(held[subjects])


def rarest_classes(classes: Array, subjects: Array) -> Array:
    """Return the rank of each subject's rarest class, by the number of subjects that have it."""
    k = int(classes.max()) + 1
    owners, owned = np.divmod(np.unique(subjects * k + classes), k)
    ranks = np.bincount(owned).argsort(kind="stable").argsort()
    rarest = np.full(subjects.max() + 1, k)
    np.minimum.at(rarest, owners, ranks[owned])
    return rarest
