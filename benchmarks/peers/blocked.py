"""What a careful user would write in NumPy or PyTorch: float32, blocked, in place, using symmetry."""

import math

import numpy as np
import torch

import fastgm as gm


class NumPy:
    wrap = staticmethod(np.asarray)
    xp = np

    @staticmethod
    def floor(array, least):
        np.maximum(array, least, out=array)


class PyTorch:
    wrap = staticmethod(torch.from_numpy)
    xp = torch

    @staticmethod
    def floor(array, least):
        array.clamp_(min=least)


def operands(library, x, y, kernel):
    """Two matrices whose product is the argument of the kernel's last step."""
    x, y = np.asarray(x, np.float32), np.asarray(y, np.float32)
    x_ones, y_ones = np.ones((len(x), 1), np.float32), np.ones((len(y), 1), np.float32)
    if isinstance(kernel, gm.Polynomial):
        left, right = [x / x.shape[1], x_ones], [y, y_ones]
    else:
        sigma = getattr(kernel, "sigma", 1.0)
        scale = (-0.5 if isinstance(kernel, gm.Gaussian) else 1) / sigma**2
        x_norms, y_norms = (np.einsum("ij,ij->i", rows, rows)[:, None] for rows in (x, y))
        left, right = [-2 * scale * x, scale * x_norms, scale * x_ones], [y, y_ones, y_norms]
    return library.wrap(np.hstack(left)), library.wrap(np.hstack(right))


def finish_kernel(library, tile, kernel):
    xp = library.xp
    if isinstance(kernel, gm.Gaussian):
        return xp.exp(tile, out=tile)
    if isinstance(kernel, gm.Polynomial):
        tile *= tile * tile
        return tile
    if isinstance(kernel, gm.InverseMultiquadric):
        tile += 1
        return xp.reciprocal(xp.sqrt(tile, out=tile), out=tile)
    library.floor(tile, 0)
    xp.negative(xp.sqrt(tile, out=tile), out=tile)
    return xp.exp(tile, out=tile) if isinstance(kernel, gm.Laplace) else tile


def products(library, left, right, block, *, upper=False):
    room = library.wrap(np.empty(block * block, np.float32))
    for i in range(0, len(left), block):
        for j in range(i if upper else 0, len(right), block):
            a, b = left[i : i + block], right[j : j + block]
            yield i, j, library.xp.matmul(a, b.T, out=room[: len(a) * len(b)].reshape(len(a), len(b)))


def mmd2(library, block, x, y, kernel):
    def mean(a, b):
        total, within = 0.0, a is b
        for i, j, tile in products(library, *operands(library, a, b, kernel), block, upper=within):
            tile = finish_kernel(library, tile, kernel)
            tile_sum = float(tile.sum())
            total += tile_sum if not within else 2 * tile_sum if i != j else tile_sum - float(tile.trace())
        return total / (len(a) * (len(b) - within))

    return mean(x, x) + mean(y, y) - 2 * mean(x, y)


def kernel_sum(library, block, queries, data, kernel):
    sums = np.zeros(len(queries))
    for i, _, tile in products(library, *operands(library, queries, data, kernel), block):
        sums[i : i + block] += np.asarray(finish_kernel(library, tile, kernel).sum(1))
    return sums


def parzen(library, block, samples, test, sigmas):
    """The mean log-likelihood at each sigma. The bandwidths share the distances."""
    xp, sums = library.xp, np.full((len(sigmas), len(test)), -np.inf)
    for i, _, tile in products(library, *operands(library, test, samples, gm.Gaussian(1.0)), block):
        peaks = xp.amax(tile, 1)
        tile -= peaks[:, None]
        terms = tile if len(sigmas) == 1 else xp.empty_like(tile)
        for row, sigma in zip(sums, sigmas, strict=True):
            xp.multiply(tile, sigma**-2, out=terms)
            # Denormal results would slow exp down.
            library.floor(terms, -80)
            found = np.log(np.asarray(xp.exp(terms, out=terms).sum(1))) + np.asarray(peaks) / sigma**2
            row[i : i + block] = np.logaddexp(row[i : i + block], found)
    return (
        sums.mean(1)
        - math.log(len(samples))
        - test.shape[1] * np.log(np.array(sigmas) * math.sqrt(2 * math.pi))
    )


def linear_mmd2(x, y, sigma, block=4096):
    rng = np.random.default_rng(0)
    x_order, y_order = rng.permutation(len(x)), rng.permutation(len(y))

    def k(a, b):
        difference = a - b
        return np.exp(np.einsum("ij,ij->i", difference, difference) * (-0.5 / sigma**2))

    terms = []
    for start in range(0, len(x), block):
        a, b = x.take(x_order[start : start + block], axis=0), y.take(y_order[start : start + block], axis=0)
        terms.append(k(a[::2], a[1::2]) + k(b[::2], b[1::2]) - k(a[::2], b[1::2]) - k(a[1::2], b[::2]))
    return float(np.concatenate(terms).mean(dtype=np.float64))


def permutation_test(x, y, kernel, n_resamples):
    """The full kernel matrix times a matrix of labels. Returns the observed MMD², for equal sizes."""
    pooled, n = np.vstack([x, y]), len(x)
    left, right = operands(NumPy, pooled, pooled, kernel)
    matrix = finish_kernel(NumPy, left @ right.T, kernel)
    np.fill_diagonal(matrix, 0)
    labels = np.tile(np.repeat(np.float32([1, -1]), n), (n_resamples + 1, 1))
    labels[1:] = np.random.default_rng(0).permuted(labels[1:], axis=1)
    signed = np.einsum("pi,pi->p", labels @ matrix, labels, dtype=np.float64)
    total = matrix.sum(axis=1).sum(dtype=np.float64)
    return ((total + signed) / 2 / (n * (n - 1)) - (total - signed) / 2 / n**2)[0]
