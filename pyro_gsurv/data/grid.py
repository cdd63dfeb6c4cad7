"""The grid that a log's clock ticks on."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

MAX_TICKS = 2**36
TOLERANCE = 1e-3  # of a tick
_SAMPLE = 256


def find_tick(raw_times: ArrayLike) -> float:
    """Return the spacing of the coarsest grid through all the times, in their units, or 0.0 if there is none.

    Integers are exact. Floats must lie within 0.001 ticks of the grid, and fit it better than chance would allow.
    A grid with more than 2**36 ticks in the span counts as none, and fewer than two distinct times have none.
    """
    times = np.asarray(raw_times)
    if times.size < 2 or times.min() == times.max():
        return 0.0
    if times.dtype.kind == "f" and (np.abs(times).max() > 2**53 or (times != np.rint(times)).any()):
        return _float_tick(np.sort(times.astype(np.float64)))
    offsets = _offsets(times.astype(np.int64))
    tick = int(np.gcd.reduce(offsets))
    return float(tick) if int(offsets.max()) <= tick * MAX_TICKS else 0.0


def off_grid(raw_times: np.ndarray, tick: float) -> np.ndarray:
    """Mark the times that are not a whole number of ticks after the earliest."""
    steps = _offsets(raw_times) / tick
    return np.abs(steps - np.rint(steps)) > TOLERANCE


def _offsets(times: np.ndarray) -> np.ndarray:
    offsets = times - times.min()
    # Nanoseconds that span more than 292 years wrap around in int64, but not in uint64.
    return offsets.view(np.uint64) if offsets.dtype == np.int64 else offsets


def _float_tick(times: np.ndarray) -> float:
    """Find the grid of a sample, test it on all the times, and add those that miss it to the sample."""
    rounding = float(np.spacing(max(-times[0], times[-1])))
    times = times[np.diff(times, prepend=-np.inf) > 4 * rounding]
    if len(times) < 2:
        return 0.0
    closest = np.argpartition(np.diff(times), min(_SAMPLE, len(times) - 2))[:_SAMPLE]
    sample = np.concatenate([closest, closest + 1, np.linspace(0, len(times) - 1, _SAMPLE).astype(np.int64)])
    previous = np.inf
    while 0 < (tick := _sample_tick(times[np.unique(sample)], rounding)) < previous:
        missed = np.flatnonzero(off_grid(times, tick))
        if not missed.size:
            return tick
        sample, previous = np.concatenate([sample, missed[:_SAMPLE]]), tick
    return 0.0


def _sample_tick(times: np.ndarray, rounding: float) -> float:
    offsets, gaps = times - times[0], np.diff(times)
    span = float(offsets[-1])
    lengths = np.unique(np.concatenate([gaps, offsets]))[1:]
    finest = max(span / MAX_TICKS, 256 * rounding)
    # Times from which an origin was subtracted keep the rounding error of their former size, so the error is unknown.
    # The largest that could pass comes first, as it gives the coarsest grid.
    noise = TOLERANCE * float(gaps.min())
    while noise > rounding / 2:
        if divisor := _common_divisor(lengths, noise, finest):
            ticks = round(span / divisor)
            steps = offsets / (span / ticks)
            miss = max(np.abs(steps - np.rint(steps)).max(), rounding * ticks / span)
            # Some fine grid passes near any few numbers. This is how many as coarse would fit as well by luck.
            by_luck = ticks * (2 * miss) ** (len(times) - 2) if miss <= TOLERANCE else np.inf
            # Binary floats lie on the grid of their last bit, which shows once they are shifted or widened.
            last_bit = ticks > 2**20 and span < ticks and math.frexp(span / ticks)[0] == 0.5
            if (by_luck < 1e-4 and not last_bit) or len(times) == 2:
                return span / ticks
        noise /= 4
    return 0.0


def _common_divisor(lengths: np.ndarray, noise: float, finest: float) -> float:
    """Euclid's algorithm for ascending lengths known to within `noise`. Each length sharpens the divisor."""
    divisor, error = float(lengths[0]), noise
    for length in lengths[1:].tolist():
        low, high = (length - noise) / (divisor + error), (length + noise) / (divisor - error)
        multiple = round(length / divisor)
        if not low <= multiple <= high:
            multiple = _simplest_between(Fraction(low), Fraction(high)).numerator
        divisor, error = length / multiple, noise / multiple
        if divisor < finest:
            return 0.0
    return divisor


def _simplest_between(low: Fraction, high: Fraction) -> Fraction:
    """Return the fraction with the smallest denominator in [low, high], by continued fractions."""
    if math.ceil(low) <= high:
        return Fraction(math.ceil(low))
    whole = math.floor(low)
    return whole + 1 / _simplest_between(1 / (high - whole), 1 / (low - whole))
