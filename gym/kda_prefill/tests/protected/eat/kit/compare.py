"""Decides whether an array of floats is right. Every tolerance is relative to the reference's own scale."""

from __future__ import annotations

import math
from collections.abc import Iterator

from .arrays import Array, Arrays
from .errors import BadProblem, Rejected

PEAK = 10
"""One value may be off by this many tolerances. The norm alone would hide a few wrong ones."""
_SMALLEST_MASK = 10  # as a power of two, like the gaps
_GAP = 6
_GAP_IN_FEW_VALUES = 13  # among a handful of values, a smaller gap comes by chance
_FEW_VALUES = 16


def error_of(arrays: Arrays, name: str, found: Array, wanted: Array, tolerance: float) -> float:
    """The relative L2 error. Raises Rejected if that, or a single value, is too far off."""
    if not math.prod(wanted.shape):
        return 0.0
    pair = _Pair(arrays, name, found, wanted)
    bands = magnitude_bands(pair.exponents(), pair.largest, pair.size)
    errors = []
    for low, high in bands:
        label = name if len(bands) == 1 or high == pair.largest else f"{name}, apart from its mask values,"
        errors.append(_error_in_band(pair, label, low, high, tolerance))
    return max(errors)


def magnitude_bands(exponents: set[float], largest: float, size: int) -> list[tuple[float, float]]:
    """Ranges of magnitude that are each judged on their own scale, so that a mask such as -1e9 hides no error.

    `exponents` holds the power of two above each value, and -inf for zero. A mask is large, and far from the rest.
    """
    gap = _GAP if size >= _FEW_VALUES else _GAP_IN_FEW_VALUES
    ordered = sorted(exponents)
    if len(ordered) > 2:  # zeros go with the smallest values, unless there is only a mask
        ordered = [exponent for exponent in ordered if exponent > -math.inf]
    bands = []
    low = 0.0
    for below, above in zip(ordered, ordered[1:]):
        if above > _SMALLEST_MASK and above - below > gap:
            bands.append((low, 2.0**below))
            low = 2.0 ** (above - 1)
    return [*bands, (low, largest)]


class _Pair:
    """Two arrays, read part by part in double precision. Infinities that match count as zeros."""

    def __init__(self, arrays: Arrays, name: str, found: Array, wanted: Array) -> None:
        self.library = arrays.library
        self.size = math.prod(wanted.shape)
        self._arrays = arrays
        self._views = list(zip(arrays.parts(found), arrays.parts(wanted)))
        self._only = self._read(*self._views[0]) if len(self._views) == 1 else None
        self.largest = 0.0
        not_finite = 0
        for magnitude, difference in self:
            top = float(magnitude.max())
            if math.isnan(top):
                raise BadProblem(f"The reference's {name} holds NaN, so nothing can be compared with it.")
            if math.isinf(top):
                raise Rejected(f"{name} differs from the reference where that is infinite")
            self.largest = max(self.largest, top)
            if not math.isfinite(float(difference.max())):
                not_finite += int((~self.library.isfinite(difference)).sum())
        if not_finite:
            raise Rejected(
                f"{name} holds NaN or infinity in {not_finite} of {self.size} places. "
                "What the call has not written by its return is NaN"
            )

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        """The magnitudes of the reference's values, and of the differences."""
        if self._only:
            yield self._only
        else:
            yield from (self._read(*views) for views in self._views)

    def exponents(self) -> set[float]:
        """The powers of two among the reference's values. Empty if none is large enough to be a mask."""
        found: set[float] = set()
        if self.largest < 2**_SMALLEST_MASK:
            return found
        for magnitude, _ in self:
            positive = magnitude[magnitude > 0]
            if len(positive) < math.prod(magnitude.shape):
                found.add(-math.inf)
            found.update(self.library.unique(self.library.frexp(positive)[1]).tolist())
        return found

    def band(self, low: float, high: float) -> Iterator[tuple[Array, Array]]:
        """The magnitudes and differences in units of `high`, with zeros in place of the values outside the band."""
        for magnitude, difference in self:
            if low or high < self.largest:
                inside = (magnitude >= low) & (magnitude <= high)
                magnitude = magnitude * inside
                difference = difference * inside
            yield magnitude / (high or 1), difference / (high or 1)

    def _read(self, found: Array, wanted: Array) -> tuple[Array, Array]:
        found = self._arrays.widened(found)
        wanted = self._arrays.widened(wanted)
        magnitude = abs(wanted)
        if math.isinf(float(magnitude.max())):
            matching = self.library.isinf(wanted) & (found == wanted)
            found = self.library.where(matching, 0, found)
            wanted = self.library.where(matching, 0, wanted)
            magnitude = abs(wanted)
        return magnitude, abs(found - wanted)


def _error_in_band(pair: _Pair, name: str, low: float, high: float, tolerance: float) -> float:
    squares = wrong_squares = worst = 0.0
    count = 0
    for magnitude, difference in pair.band(low, high):
        squares += float((magnitude * magnitude).sum())
        wrong_squares += float((difference * difference).sum())
        worst = max(worst, float(difference.max()))
        count += int(pair.library.count_nonzero(magnitude))
    if not squares:
        if worst:
            raise Rejected(f"{name} must be all zeros")
        return 0.0
    error = math.sqrt(wrong_squares / squares)
    if not error <= tolerance:
        raise Rejected(f"{name} has a relative L2 error of {error:.3g}, and {tolerance:g} is allowed")
    typical = math.sqrt(squares / count)
    if worst > PEAK * tolerance * typical:
        parts = pair.band(low, high)
        worst = max(float((wrong / _scale(pair, right, typical)).max()) for right, wrong in parts)
        if worst > PEAK * tolerance:
            raise Rejected(
                f"one value of {name} is off by {worst:.3g} of its own or its neighbours' size, "
                f"and {PEAK * tolerance:g} is allowed"
            )
    return error


def _scale(pair: _Pair, magnitude: Array, typical: float) -> Array:
    """Each value's own size, or the typical one of its row, its column or the whole array if that is larger.

    A value that is small because its terms cancel has the rounding error of those terms.
    """
    scale = magnitude.clip(min=typical)
    for axis in (-1, -2)[: magnitude.ndim]:
        line = (magnitude * magnitude).mean(axis=axis, keepdims=True) ** 0.5
        scale = pair.library.maximum(scale, line)
    return scale
