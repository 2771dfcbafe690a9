"""Optimal transport on a line, between n and m points: it pairs equal quantiles."""

import numpy as np

from fastgm.jit import compiled, nonnegative


def transport_on_lines(points: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Of [direction, point], the first `n` against the rest: each direction's mean squared move.

    Also each point's Kantorovich potential, summed over the directions.
    """
    costs, potentials = np.empty(len(points)), np.zeros(points.shape[1])
    _transport(points, points[:, :n].argsort(), points[:, n:].argsort(), costs, potentials)
    return costs, potentials


@compiled
def _transport(
    points: np.ndarray, x_order: np.ndarray, y_order: np.ndarray, costs: np.ndarray, potentials: np.ndarray
) -> None:
    n, m = x_order.shape[1], y_order.shape[1]
    for line in range(len(points)):
        # Quantiles are in units of 1 / nm.
        i = j = quantile = 0
        cost = x_potential = y_potential = 0.0
        x, y = np.float64(points[line, x_order[line, 0]]), np.float64(points[line, n + y_order[line, 0]])
        while True:
            end = min((i + 1) * m, (j + 1) * n)
            cost += (x - y) * (x - y) * (end - quantile)
            if end == n * m:
                break
            x_moves, y_moves, quantile = (i + 1) * m == end, (j + 1) * n == end, end
            i, j = nonnegative(i + x_moves), nonnegative(j + y_moves)
            x_place, y_place = nonnegative(x_order[line, i]), nonnegative(n + y_order[line, j])
            next_x, next_y = np.float64(points[line, x_place]), np.float64(points[line, y_place])
            # A potential's slope is twice the distance that a point is moved.
            slope = (x - y) + (next_x - next_y)
            x_potential += (next_x - x) * slope
            y_potential -= (next_y - y) * slope
            potentials[x_place] += x_potential * x_moves
            potentials[y_place] += y_potential * y_moves
            x, y = next_x, next_y
        costs[line] = cost / (n * m)
