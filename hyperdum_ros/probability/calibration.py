"""Maps from scores to frequencies. Fit them on data that the classifier was not trained on."""

import numpy as np
import scipy
from numpy.typing import NDArray


def fit_monotone(scores: NDArray, outcomes: NDArray) -> NDArray:
    """(2, M) knots for `np.interp`: isotonic regression, joined through the middle of each of its steps."""
    values, group, counts = np.unique(scores, return_inverse=True, return_counts=True)
    fit = scipy.optimize.isotonic_regression(np.bincount(group, outcomes) / counts, weights=counts)
    starts = fit.blocks[:-1]
    return np.stack([np.add.reduceat(values * counts, starts) / fit.weights, fit.x[starts]])


def sigmoid(x: NDArray) -> NDArray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def fit_logistic(features: NDArray, outcomes: NDArray, prior: NDArray) -> NDArray:
    """(F,) coefficients for `sigmoid(features @ coefficients)`. Where the data is thin, they stay near `prior`."""

    def cost(coefficients: NDArray) -> tuple[float, NDArray]:
        logits, moved = features @ coefficients, coefficients - prior
        loss = (np.logaddexp(0, logits) - outcomes * logits).sum() + moved @ moved / 2
        return loss, features.T @ (sigmoid(logits) - outcomes) + moved

    return scipy.optimize.minimize(cost, prior, jac=True, method="L-BFGS-B").x
