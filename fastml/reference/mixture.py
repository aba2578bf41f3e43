"""EM for Gaussian mixtures, with the whole matrix of responsibilities.

Covariances of every type are held as k matrices, to which `constrain` gives the type's form.
"""

import numpy as np

from fastml._typing import Array


def log_joint(X: Array, weights: Array, means: Array, covariances: Array) -> Array:
    """Return log(weight * density) for each row and component."""
    columns = []
    for weight, mean, covariance in zip(weights, means, covariances, strict=True):
        root = np.linalg.cholesky(covariance)
        z = (X - mean) @ np.linalg.inv(root).T
        log_volume = np.log(root.diagonal()).sum() + len(mean) / 2 * np.log(2 * np.pi)
        columns.append(np.log(weight) - log_volume - np.square(z).sum(1) / 2)
    return np.stack(columns, axis=1)


def e_step(X: Array, weights: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """Return the log density of each row, and its responsibilities."""
    joint = log_joint(X, weights, means, covariances)
    maxima = joint.max(1, keepdims=True)
    relative = np.exp(joint - maxima)
    sums = relative.sum(1, keepdims=True)
    return (maxima + np.log(sums)).ravel(), relative / sums


def m_step(
    X: Array, resp: Array, covariance_type: str, reg_covar: float
) -> tuple[Array, Array, Array]:
    """Return the weights, means and covariances, given responsibilities times the rows' weights."""
    counts = resp.sum(0)
    weights, means = counts / counts.sum(), resp.T @ X / counts[:, None]
    scatters = [(column * (X - m).T) @ (X - m) for column, m in zip(resp.T, means, strict=True)]
    covariances = np.array(scatters) / counts[:, None, None] + reg_covar * np.eye(X.shape[1])
    return weights, means, constrain(covariances, weights, covariance_type)


def constrain(covariances: Array, weights: Array, covariance_type: str) -> Array:
    """Return the maximum-likelihood matrices of the type, given the unconstrained ones."""
    identity = np.eye(covariances.shape[1])
    constrained: Array = covariances
    if covariance_type == "tied":
        constrained = np.broadcast_to(np.average(covariances, 0, weights), covariances.shape)
    elif covariance_type == "diag":
        constrained = covariances * identity
    elif covariance_type == "spherical":
        constrained = covariances.diagonal(axis1=1, axis2=2).mean(1)[:, None, None] * identity
    return constrained


def em(
    X: Array,
    start: tuple[Array, Array, Array],
    n_iter: int,
    covariance_type: str = "full",
    reg_covar: float = 1e-6,
    sample_weight: Array | None = None,
) -> tuple[tuple[Array, Array, Array], list[float]]:
    """Return the parameters after `n_iter` iterations, and each iteration's mean log-likelihood."""
    X = X.astype(np.float64)
    row_weights = np.ones(len(X)) if sample_weight is None else sample_weight
    parameters, likelihoods = start, []
    for _ in range(n_iter):
        log_densities, responsibilities = e_step(X, *parameters)
        likelihoods.append(float(np.average(log_densities, weights=row_weights)))
        resp = responsibilities * row_weights[:, None]
        parameters = m_step(X, resp, covariance_type, reg_covar)
    return parameters, likelihoods


def e_step_with_gaps(
    X: Array, weights: Array, means: Array, covariances: Array
) -> tuple[Array, Array, Array, Array]:
    """Take the E-step on rows that may hold NaN, by conditioning each covariance on a row's values.

    Return the log densities, the responsibilities, and for each component the rows filled with
    their conditional means and each row's conditional covariance.
    """
    (n, d), k = X.shape, len(weights)
    joint, filled, spreads = np.empty((n, k)), np.empty((k, n, d)), np.empty((k, n, d, d))
    for i, c in np.ndindex(n, k):
        seen, mean, covariance = ~np.isnan(X[i]), means[c], covariances[c]
        own, offset = covariance[seen][:, seen], (X[i] - mean)[seen]
        regression = np.linalg.solve(own, covariance[seen]).T
        exponent = offset @ np.linalg.solve(own, offset) + np.linalg.slogdet(2 * np.pi * own)[1]
        joint[i, c] = np.log(weights[c]) - exponent / 2
        filled[c, i] = np.where(seen, X[i], mean + regression @ offset)
        spreads[c, i] = (covariance - regression @ covariance[seen]) * np.outer(~seen, ~seen)
    log_densities = np.logaddexp.reduce(joint, axis=1)
    return log_densities, np.exp(joint - log_densities[:, None]), filled, spreads


def em_with_gaps(
    X: Array,
    start: tuple[Array, Array, Array],
    n_iter: int,
    covariance_type: str = "full",
    reg_covar: float = 1e-6,
    sample_weight: Array | None = None,
) -> tuple[tuple[Array, Array, Array], list[float]]:
    """Do what `em` does, for rows that may hold NaN."""
    row_weights = np.ones(len(X)) if sample_weight is None else sample_weight
    parameters, likelihoods = start, []
    for _ in range(n_iter):
        log_densities, responsibilities, filled, spreads = e_step_with_gaps(X, *parameters)
        likelihoods.append(float(np.average(log_densities, weights=row_weights)))
        resp = responsibilities.T * row_weights
        weights, resp = resp.sum(1) / resp.sum(), resp / resp.sum(1, keepdims=True)
        means = np.einsum("ci,cij->cj", resp, filled)
        offsets = filled - means[:, None]
        products = offsets[..., None] * offsets[..., None, :] + spreads
        covariances = np.einsum("ci,ciab->cab", resp, products) + reg_covar * np.eye(X.shape[1])
        parameters = weights, means, constrain(covariances, weights, covariance_type)
    return parameters, likelihoods
