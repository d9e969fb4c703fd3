"""A Gaussian process over parameters and rungs, fast enough to refit between short trials.

scikit-learn's is too slow to import for a short search, and cannot condition on pending points.
"""

import math
from dataclasses import dataclass

import numpy as np

from distopt.data.arrays import Array

RUNG_CORRELATION = 0.93  # of one config's losses on adjacent rungs
RUNG_OFFSET_VARIANCE = 1.0  # of a rung's mean standardised loss
PRIOR_LOG_NOISE = math.log(0.1)
PRIOR_LOG_STD = 0.7  # of the logarithms of the scales and the noise
MIN_NOISE = 0.005  # a variance, which keeps the covariance invertible
MAX_ITERATION_COUNT = 12  # of L-BFGS-B, which runs between trials


@dataclass(frozen=True)
class Observations:
    features: Array
    rungs: Array
    losses: Array
    """Standardised."""
    split_counts: Array
    """The number of splits that each loss averages; its noise variance is divided by this."""


@dataclass(frozen=True)
class Kernel:
    length_scales: Array
    """The distance, in each feature, over which the loss changes appreciably."""
    noise: float = math.exp(PRIOR_LOG_NOISE)

    def compute_distances(self, a: Array, b: Array) -> Array:
        """Return the pairwise distances in length scales, times the Matérn factor sqrt(5)."""
        a, b = a / self.length_scales, b / self.length_scales
        squared = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
        distances: Array = np.sqrt(5 * np.maximum(squared, 0))
        return distances

    def compute_covariance(self, a: Array, a_rungs: Array, b: Array, b_rungs: Array) -> Array:
        """Return the Matérn 5/2 covariance, plus an independent offset for each rung."""
        r = self.compute_distances(a, b)
        rung_distances = np.abs(a_rungs[:, None] - b_rungs)
        shared = (1 + r + r * r / 3) * np.exp(rung_distances * math.log(RUNG_CORRELATION) - r)
        covariance: Array = shared + RUNG_OFFSET_VARIANCE * (rung_distances == 0)
        return covariance

    def compute_inverse_cholesky(self, observations: Observations) -> Array:
        """Return the inverse Cholesky factor of the covariance of `observations`."""
        covariance = self.compute_covariance(
            observations.features, observations.rungs, observations.features, observations.rungs
        )
        covariance += np.diag(MIN_NOISE + self.noise / observations.split_counts)
        return np.linalg.inv(np.linalg.cholesky(covariance))


def fit_kernel(observations: Observations, prior: Kernel) -> Kernel:
    """Return the maximum a posteriori kernel, under log-normal priors centred on `prior`."""
    from scipy.optimize import minimize  # slow to import, and the first trials do not need it

    prior_log_params = np.log([*prior.length_scales, prior.noise])
    rung_correlations = RUNG_CORRELATION ** np.abs(observations.rungs[:, None] - observations.rungs)

    def compute_objective(log_params: Array) -> tuple[float, Array]:
        """Return the negative log posterior and its gradient."""
        kernel = Kernel(np.exp(log_params[:-1]), math.exp(log_params[-1]))
        inverse_cholesky = kernel.compute_inverse_cholesky(observations)
        precision = inverse_cholesky.T @ inverse_cholesky
        weights = precision @ observations.losses
        covariance_gradient = precision - np.outer(weights, weights)
        r = kernel.compute_distances(observations.features, observations.features)
        x = observations.features / kernel.length_scales
        pair_weights = covariance_gradient * rung_correlations * 5 / 3 * (1 + r) * np.exp(-r)
        scale_gradient = pair_weights.sum(1) @ x**2 - ((pair_weights @ x) * x).sum(0)
        noise_gradient = (
            np.diag(covariance_gradient) * kernel.noise / observations.split_counts
        ).sum() / 2
        prior_z = (log_params - prior_log_params) / PRIOR_LOG_STD
        value = (
            observations.losses @ weights / 2
            - np.log(np.diag(inverse_cholesky)).sum()
            + prior_z @ prior_z / 2
        )
        return value, np.append(scale_gradient, noise_gradient) + prior_z / PRIOR_LOG_STD

    bounds = [(log - 4, log + 4) for log in prior_log_params]
    options = {"maxiter": MAX_ITERATION_COUNT}
    log_params = minimize(
        compute_objective,
        prior_log_params,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options=options,
    ).x
    return Kernel(np.exp(log_params[:-1]), math.exp(log_params[-1]))


class Posterior:
    """The posterior mean and standard deviation of the loss at `features`, on one rung."""

    def __init__(
        self, kernel: Kernel, observations: Observations, features: Array, rung: int
    ) -> None:
        self._kernel = kernel
        self._features = features
        self._rungs = np.full(len(features), rung)
        self._inverse_cholesky = kernel.compute_inverse_cholesky(observations)
        cross_covariance = kernel.compute_covariance(
            features, self._rungs, observations.features, observations.rungs
        )
        self._whitened_covariance = self._inverse_cholesky @ cross_covariance.T
        self.mean = self.predict_mean(observations.losses)

    def predict_mean(self, observed: Array) -> Array:
        """Return the posterior mean of any quantity with one value per observation."""
        expected: Array = (
            self._inverse_cholesky @ observed @ self._whitened_covariance[: len(observed)]
        )
        return expected

    @property
    def std(self) -> Array:
        variance = 1 + RUNG_OFFSET_VARIANCE - (self._whitened_covariance**2).sum(0)
        std: Array = np.sqrt(np.maximum(variance, 1e-9))
        return std

    def condition_on_pending(self, index: int) -> None:
        """Condition on point `index` at its mean, which only reduces the nearby variance."""
        point = slice(index, index + 1)
        prior = self._kernel.compute_covariance(
            self._features[point], self._rungs[point], self._features, self._rungs
        )
        covariance = prior[0] - self._whitened_covariance[:, index] @ self._whitened_covariance
        scale = math.sqrt(max(covariance[index], 0) + MIN_NOISE)
        self._whitened_covariance = np.vstack([self._whitened_covariance, covariance / scale])
