"""Refuses a prediction that hangs on the last bit of a cell, which reading it may have rounded."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gbndsl.core.arrays import EPSILON, Bools, Floats, Ints
from gbndsl.inference.gaussian.equations import equations
from gbndsl.inference.gaussian.posterior import ALLOWED_NATS, ALLOWED_OF_MISFIT
from gbndsl.inference.gaussian.rounding import UNRESOLVED_SDS, unresolved
from gbndsl.inference.protocol import Predictions
from gbndsl.model import Model
from gbndsl.model.dataset import DataSet

_COARSE_SDS = 0.1  # the effect of a finer step is of first order, and `density_errors` has it
_EXACT_SHARE = 0.1  # what an exact equation fixes has no sd to cover an error
_OF_EXACT_VALUE = 1e-6
_OF_PROBABILITY = 0.01


@np.errstate(all="ignore")
def resolved_predictions(
    predict: Callable[[DataSet, Ints], Predictions], model: Model, data: DataSet, targets: Ints
) -> Predictions:
    """Where doubles are coarse beside a node's noise, it predicts again from the next doubles.

    Columns move one at a time, since two timestamps that move together keep their difference.
    """
    found = predict(data, targets)
    finest = finest_sds(model)
    for node, sd in zip(model.gaussian_nodes.tolist(), finest.tolist(), strict=True):
        sizes = np.abs(data.columns[node])
        rows = np.flatnonzero(EPSILON * sizes > _COARSE_SDS * sd)
        is_held = (sizes[rows] % 1 == 0) & (sizes[rows] < 2**53)  # a whole number, read exactly
        rows = rows[~is_held & (found.log_likelihood[rows] > -np.inf)]
        if not len(rows):
            continue
        some = data.take(rows)
        columns = list(some.columns)
        columns[node] = np.nextafter(columns[node], np.copysign(np.inf, columns[node]))
        moved = predict(some._replace(columns=tuple(columns)), targets)
        if _differ(found, rows, moved, model.is_discrete[targets]):
            raise unresolved("this prediction", model.names[node])
    return found


def _differ(found: Predictions, rows: Ints, moved: Predictions, is_discrete: Bools) -> bool:
    """Whether half of the move, which is the most that rounding makes, is more than is allowed."""
    logs = found.log_likelihood[rows]
    beyond = np.abs(moved.log_likelihood - logs) / 2 > ALLOWED_NATS + ALLOWED_OF_MISFIT * abs(logs)
    for was, now, has_states in zip(found.posteriors, moved.posteriors, is_discrete, strict=True):
        moves = np.abs(now - was[rows]) / 2
        if has_states:
            beyond |= moves.max(axis=1) > _OF_PROBABILITY
        else:
            means, sds = was[rows, 0], np.sqrt(was[rows, 1])
            allowed = np.where(sds > 0, UNRESOLVED_SDS * sds, _OF_EXACT_VALUE * np.abs(means))
            beyond |= moves[:, 0] > allowed
    return bool(beyond.any())


def finest_sds(model: Model) -> Floats:
    """For each Gaussian node, the least `sd / |b|` of the equations that hold it with a slope b.

    A switched equation has its least sd and its steepest slopes. An exact one has a tenth of the
    least `|b| finest` of its nodes.
    """
    block = model.gaussian
    sds, slopes = np.sqrt(block.variances), np.abs(block.coefficients)
    is_exact = sds == 0
    for node, switch in model.switches.items():
        least = switch.spreads.min(where=switch.spreads > 0, initial=np.inf)
        sds[node] = least if block.by_sd[node] else np.sqrt(least)
        is_exact[node] = not switch.spreads.all()
        rows = np.abs(switch.coefficients).reshape(switch.spreads.size, -1)
        slopes[block.dag.arcs_into(node)] = rows.max(axis=0)
    forms = equations(block.replace(coefficients=slopes)).absolute()
    forms = forms.keep(forms.values > 0)
    sds[sds == 0] = np.inf
    finest = np.full(len(block), np.inf)
    np.minimum.at(finest, forms.columns, sds[forms.owners] / forms.values)
    exact = block.dag.order[is_exact[block.dag.order]].tolist()
    for node in (*exact, *reversed(exact)):
        own = slice(forms.starts[node], forms.starts[node + 1])
        nodes, weights = forms.columns[own], forms.values[own]
        finest[nodes] = (weights * finest[nodes]).min() / weights
    finest[forms.columns[is_exact[forms.owners]]] *= _EXACT_SHARE
    return finest
