"""The truth: float64 direct differences and full matrices, sharing no code with fastgm."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp


def flat(rows):
    return np.asarray(rows, np.float64).reshape(len(rows), -1)


def squared_distances(left, right):
    return cdist(flat(left), flat(right), "sqeuclidean")


def neighbors(queries, data, k):
    squared = squared_distances(queries, queries if data is None else data)
    if data is None:
        np.fill_diagonal(squared, np.inf)
    indices = np.argsort(squared, axis=1, kind="stable")[:, :k]
    return np.sqrt(np.take_along_axis(squared, indices, axis=1)), indices


def kernel_matrix(kernel, left, right):
    name = type(kernel).__name__
    if name == "Polynomial":
        gamma = kernel.gamma or 1 / flat(left).shape[1]
        return (gamma * flat(left) @ flat(right).T + kernel.coef0) ** kernel.degree
    r = np.sqrt(squared_distances(left, right))
    if name == "RadialKernel":
        return kernel.naive(r**2)
    if name == "Energy":
        return -r
    formula = {
        "Gaussian": lambda t: np.exp(-(t**2) / 2),
        "Laplace": lambda t: np.exp(-t),
        "InverseMultiquadric": lambda t: (1 + t**2) ** -0.5,
    }[name]
    return sum(formula(r / sigma) for sigma in np.atleast_1d(kernel.sigma))


def mmd2(x, y, kernel, biased=False):
    """The value, and the size of its terms."""
    within = [kernel_matrix(kernel, rows, rows) for rows in (x, y)]
    if not biased:
        within = [matrix[~np.eye(len(matrix), dtype=bool)] for matrix in within]
    terms = [*within, -2 * kernel_matrix(kernel, x, y)]
    return sum(term.mean() for term in terms), sum(np.abs(term).mean() for term in terms)


def linear_terms(x, y, kernel):
    def k(left, right):
        return np.array([kernel_matrix(kernel, [a], [b])[0, 0] for a, b in zip(left, right, strict=True)])

    used = min(len(x), len(y)) // 2 * 2
    x1, x2, y1, y2 = x[0:used:2], x[1:used:2], y[0:used:2], y[1:used:2]
    return k(x1, x2) + k(y1, y2) - k(x1, y2) - k(x2, y1)


def log_sums(queries, data, sigma, skip_copies=False):
    squared = squared_distances(queries, data)
    return logsumexp(-np.where(skip_copies & (squared == 0), np.inf, squared) / sigma / sigma / 2, axis=1)


def parzen(samples, test, sigma):
    count, width = flat(samples).shape
    return log_sums(test, samples, sigma) - np.log(count) - width * np.log(sigma * np.sqrt(2 * np.pi))
