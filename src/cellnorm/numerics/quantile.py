"""Exact quantile regression of lines and polynomials in one variable.

The best polynomial with p coefficients passes through p of the points, its pins. The simplex
method frees one pin at a time, and slides the curve until another point stops it. Freeing a pin
moves the curve along that pin's Lagrange polynomial, so no linear system is ever solved.

Points that share an x form a row, with their values sorted. Only the two values next to the curve
can stop it, so a step costs a pass over the rows and not over the points.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel, vector_kernel

if TYPE_CHECKING:
    from cellnorm.core.block import Array

# Tied counts put many points on one curve, where the simplex method can stall. Each row is lifted
# by its own amount below this while pins are chosen; the curve goes through the unlifted points.
_LIFT = 1e-9
_TOLERANCE = 1e-12
_MOST_STEPS = 100_000


def line_slopes(
    x: Array, shift: Array, rows: Array, values: Array, spans: Array, quantile: float
) -> Array:
    """Return the slope of a line for each (first, stop) of `spans`; NaN if it has only one x.

    The points of a span are `x[rows[i]]` and `values[i] - shift[rows[i]]`, with x rising.
    """
    spans = np.array(spans, dtype=np.int64, order="C")
    lifts = _lifts(len(x))
    return _line_slopes(x, shift, rows, values, spans, lifts, float(quantile))


def polynomial_pins(
    x: Array, starts: Array, values: Array, weights: Array, degree: int, quantiles: Array
) -> tuple[Array, Array]:
    """Return the x and y through which the best polynomial passes, a row for each quantile.

    `x` rises strictly, and is longer than `degree`. `values[starts[i] : starts[i + 1]]` are those
    at `x[i]`: at least one, and rising strictly. `weights` counts the points at each.
    """
    lifted = values + np.repeat(_lifts(len(x)), np.diff(starts))
    rows = np.linspace(0, len(x) - 1, degree + 1).round().astype(np.int64)
    pins = np.stack([rows, starts[rows]])
    work, places = np.empty((degree + 8, len(x))), np.empty((2, len(x)), dtype=np.int64)
    found = []
    for quantile in quantiles:  # Each starts from the curve before it.
        _descend(x, starts, lifted, weights, float(quantile), pins, work, places)
        found.append(pins.copy())
    rows, entries = np.stack(found, axis=1)
    return x[rows], values[entries]


def _lifts(n: int) -> Array:
    return _LIFT * np.random.default_rng(0).random(n)


@kernel
def _line_slopes(
    x: Array, shift: Array, rows: Array, values: Array, spans: Array, lifts: Array, quantile: float
) -> Array:
    slopes, most = np.empty(len(spans)), len(x)
    xs, ys, ones, starts = (
        np.empty(most),
        np.empty(most),
        np.empty(most),
        np.empty(most + 1, np.int64),
    )
    work, places = np.empty((9, most)), np.empty((2, most), np.int64)
    pins = np.empty((2, 2), np.int64)
    starts[0] = 0
    for i in range(most):
        ones[i], starts[i + 1] = 1.0, i + 1
    for line in range(len(spans)):
        first, n = spans[line, 0], spans[line, 1] - spans[line, 0]
        for i in range(n):
            row = np.uint32(rows[first + i])
            xs[i], ys[i] = x[row], values[first + i] - shift[row] + lifts[i]
        if n == 0 or xs[0] == xs[n - 1]:
            slopes[line] = np.nan
            continue
        a, b = _near_least_squares(xs[:n], ys[:n])
        pins[0, 0], pins[1, 0], pins[0, 1], pins[1, 1] = a, a, b, b
        _descend(xs[:n], starts, ys, ones, quantile, pins, work, places)
        a, b = first + pins[0, 0], first + pins[0, 1]
        rise = (values[b] - shift[rows[b]]) - (values[a] - shift[rows[a]])
        slopes[line] = rise / (x[rows[b]] - x[rows[a]]) + 0.0
    return slopes


@vector_kernel
def _near_least_squares(x: Array, y: Array) -> tuple[int, int]:
    """Return a point on the left and one on the right that lie near the least-squares line."""
    n, sx, sy, sxx, sxy = len(x), 0.0, 0.0, 0.0, 0.0
    for i in range(n):
        dx = x[i] - x[0]
        sx, sy, sxx, sxy = sx + dx, sy + y[i], sxx + dx * dx, sxy + dx * y[i]
    slope = (n * sxy - sx * sy) / (n * sxx - sx * sx)
    level = (sy - slope * sx) / n - slope * x[0]
    a, b, left, right = 0, n - 1, np.inf, np.inf
    for i in range(n // 3):
        j = n - 1 - i
        gap = abs(y[i] - level - slope * x[i])
        a, left = (i, gap) if gap < left else (a, left)
        gap = abs(y[j] - level - slope * x[j])
        b, right = (j, gap) if gap < right else (b, right)
    return (a, b) if x[a] < x[b] else (0, n - 1)


@vector_kernel
def _descend(
    x: Array,
    starts: Array,
    values: Array,
    weights: Array,
    quantile: float,
    pins: Array,
    work: Array,
    places: Array,
) -> None:
    """Move `pins` (their rows, and their entries of `values`) to those of the best curve."""
    n, p = len(x), pins.shape[1]
    # For each row: the curve; the derivative of the loss; the weight; the values next to the
    # curve; the distance to the one ahead; and the entry above the curve, or on it for a pin.
    fit, pull, mass, below, above = work[p], work[p + 1], work[p + 2], work[p + 3], work[p + 4]
    ahead, keys, entry, heap = work[p + 5], work[p + 6], places[0], places[1]
    for step in range(_MOST_STEPS):
        for i in range(n):
            fit[i] = 0.0
        for j in range(p):
            basis, scale = work[j], 1.0
            for k in range(p):
                scale *= x[pins[0, j]] - x[pins[0, k]] if k != j else 1.0
            for i in range(n):
                basis[i] = 1.0 / scale
            for k in range(p):
                if k != j:
                    root = x[pins[0, k]]
                    for i in range(n):
                        basis[i] *= x[i] - root
            height = values[pins[1, j]]
            for i in range(n):
                fit[i] += height * basis[i]
        if step == 0:
            for j in range(p):
                fit[pins[0, j]] = values[pins[1, j]]
            for i in range(n):
                at, under, total = starts[i], 0.0, 0.0
                for e in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                    passed = values[e] < fit[i]
                    at, under, total = at + passed, under + passed * weights[e], total + weights[e]
                entry[i], pull[i], mass[i] = at, under - quantile * total, total
                below[i] = values[at - 1] if at > starts[i] else -np.inf
                above[i] = values[at] if at < starts[i + 1] else np.inf

        # The pin whose release lowers the loss most steeply, and how fast the loss then falls.
        freed, sign, fall, reach, steepest = -1, 0.0, 0.0, 0.0, _TOLERANCE
        for j in range(p):
            basis, derivative, size = work[j], 0.0, 0.0
            for i in range(n):
                derivative += pull[i] * basis[i]
                size += mass[i] * abs(basis[i])
            gain = max(derivative, -derivative - weights[pins[1, j]])
            if gain > steepest * size:
                freed, steepest, reach = j, gain / size, 2 * gain / size
                sign, fall = -np.sign(derivative), abs(derivative)
        if freed < 0:
            return

        basis = work[freed]
        for i in range(n):
            speed = sign * basis[i]
            distance = ((above[i] if speed > 0 else below[i]) - fit[i]) / speed
            ahead[i] = distance if abs(speed) > _TOLERANCE else np.inf
        for attempt in range(5):  # Rows beyond a reach that surely ends the fall can be ignored.
            stopped = 0.0
            for i in range(n):
                stopped += abs(basis[i]) if ahead[i] <= reach else 0.0
            if stopped > fall:
                break
            reach = 3 * reach if attempt < 4 else 1e300
        length = 0
        for i in range(n):
            keys[length], heap[length] = ahead[i], i
            length += ahead[i] <= reach
        for i in range(length // 2 - 1, -1, -1):
            _sink(keys, heap, i, length)

        while length and keys[0] < np.inf:  # Cross the nearest point, until the loss turns.
            i = heap[0]
            speed = sign * basis[i]
            way = 1 if speed > 0 else -1
            met = entry[i] - (way < 0)
            fall -= abs(speed) * weights[met]
            pins[0, freed], pins[1, freed] = i, met
            if fall > _TOLERANCE or way < 0:
                at = entry[i] = entry[i] + way
                pull[i] += way * weights[met]
                below[i] = values[at - 1] if at > starts[i] else -np.inf
                above[i] = values[at] if at < starts[i + 1] else np.inf
            if fall <= _TOLERANCE:
                break
            keys[0] = ((above[i] if speed > 0 else below[i]) - fit[i]) / speed
            _sink(keys, heap, 0, length)
    raise ArithmeticError("A quantile regression did not converge.")


@kernel
def _sink(keys: Array, items: Array, at: int, length: int) -> None:
    """Restore a heap, smallest key first, in which `keys[at]` may be too large."""
    key, item = keys[at], items[at]
    while 2 * at + 1 < length:
        child = 2 * at + 1
        child += keys[min(child + 1, length - 1)] < keys[child]
        if keys[child] >= key:
            break
        keys[at], items[at] = keys[child], items[child]
        at = child
    keys[at], items[at] = key, item
