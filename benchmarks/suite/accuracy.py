"""Error against float64 direct differences, as a share of what is promised. Above 1 is a broken promise."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import fastgm as gm

from .jobs import two


class Error:
    param_names = ("width",)
    params = ([16, 384],)
    timeout = 120
    unit = "share of the promise"

    def setup(self, width):
        self.x, self.y = two(2500, width)
        self.squared = cdist(self.x, self.y, "sqeuclidean")
        self.kernel = gm.Gaussian((2 * width) ** 0.5)

    def track_neighbors(self, width):
        truth = np.sqrt(np.sort(self.squared)[:, :10])
        return float(np.abs(gm.nearest_neighbors(self.x, self.y, k=10).distances / truth - 1).max() / 1e-12)

    def track_mmd(self, width):
        def within(rows):
            total = np.exp(cdist(rows, rows, "sqeuclidean") / (-4 * width)).sum()
            return (total - len(rows)) / (len(rows) * (len(rows) - 1))

        truth = within(self.x) + within(self.y) - 2 * np.exp(self.squared / (-4 * width)).mean()
        result = gm.mmd2(self.x, self.y, kernel=self.kernel)
        return float(abs(result.value - truth) / max(1e-5 * abs(truth), 0.01 * result.stderr))

    def track_parzen(self, width):
        truth = logsumexp(self.squared / -8, axis=1) - np.log(len(self.y)) - width / 2 * np.log(8 * np.pi)
        return float(np.abs(gm.parzen(self.y, self.x, sigma=2).per_sample - truth).max() / 1e-4)

    def track_kernel_sum(self, width):
        truth = np.exp(self.squared / (-4 * width)).sum(axis=1)
        return float(np.abs(gm.kernel_sum(self.x, self.y, self.kernel) / truth - 1).max() / 1e-4)
