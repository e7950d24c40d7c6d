"""Logistic regression with an offset, a penalty for each weight and, if asked, no negative weights."""

from typing import Any

from otel_gate.model.errors import GateError

try:
    import numpy as np
    from scipy import optimize, sparse, special
except ModuleNotFoundError as error:
    raise GateError("fitting risk needs the learn extra: pip install 'otel-gate[learn]'") from error

__all__ = ["Array", "np", "solve", "sparse"]

Array = Any  # numpy's, or a sparse one


def solve(
    rows: Array, failed: Array, penalty: Array, *, counts: Array = 1.0, offset: Array = 0.0, positive: bool = False
) -> Array:
    """The weights with the least log loss plus `penalty * weight ** 2 / 2`. `counts` is what each row counts for."""
    columns = rows.T
    # With each weight measured by its own curvature, a tenth of the steps are needed.
    scale = 1 / np.sqrt((columns * columns) @ (np.ones(len(failed)) * counts) / 4 + penalty + 1e-9)

    def loss(scaled: Array) -> tuple[float, Array]:
        weights = scaled * scale
        log_odds = rows @ weights + offset
        misfit = np.sum(counts * (np.logaddexp(0, log_odds) - failed * log_odds))
        slope = columns @ (counts * (special.expit(log_odds) - failed)) + penalty * weights
        return misfit + np.sum(penalty * weights**2) / 2, slope * scale

    bounds = optimize.Bounds(0, np.inf) if positive else None
    start, options = np.zeros(len(scale)), {"ftol": 1e-6, "maxiter": 200}
    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x * scale
