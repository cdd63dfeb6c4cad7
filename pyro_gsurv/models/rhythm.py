"""Finds the daily rhythm in times that are plain numbers, whatever their unit."""

from __future__ import annotations

import numpy as np
import scipy

BINS = 2**16  # 24 a day for seven years
PADDING = 16  # frequencies per cycle in the log, so that the phase slips by under an hour from end to end
BINS_PER_TIME = 2
MIN_CYCLES = 1.7  # the last night of a two-day meeting is not in its log
MIN_BINS_PER_CYCLE, MIN_TIMES_PER_CYCLE = 12, 5
CANDIDATES = 50  # the highest peaks, which a trend's own can outnumber only in a log of many years
NEIGHBOURS = 12  # frequencies on each side of a peak, whose median is its background
# In noise, power is exponential, and is this many times its median once in a billion. Real spectra are rougher.
PROMINENCE = 30
HARMONIC_POWER = (
    0.25  # a peak at half or a third of the frequency is the fundamental, if it has this share of the power
)


def find_cycle(times: np.ndarray, tick: float) -> tuple[float, float] | None:
    """The length of the strongest cycle in distinct sorted times, and the first time at which it is quietest."""
    elapsed = times - times[0]
    span = elapsed[-1]
    bins = int(min(BINS, BINS_PER_TIME * len(times), round(span / tick) if tick else BINS))
    most = min(bins / MIN_BINS_PER_CYCLE, len(times) / MIN_TIMES_PER_CYCLE)
    if most <= NEIGHBOURS:
        return None
    roots = np.sqrt(np.histogram(elapsed, bins)[0])  # so that a few rushes do not decide
    power = np.abs(np.fft.rfft(roots - roots.mean(), PADDING * bins)) ** 2
    cycles = np.arange(len(power)) / PADDING

    def is_prominent(peak: int) -> bool:
        around = power[max(peak - NEIGHBOURS * PADDING, 0) : peak + 2 * NEIGHBOURS * PADDING]
        return power[peak] > PROMINENCE * np.median(around)

    peaks = scipy.signal.argrelmax(power, order=PADDING)[0]
    peaks = peaks[(cycles[peaks] >= MIN_CYCLES) & (cycles[peaks] <= most)]
    highest = peaks[np.argsort(-power[peaks] * np.sqrt(cycles[peaks]))[:CANDIDATES]]
    peaks = np.array([peak for peak in highest if is_prominent(peak)], np.int64)
    if not len(peaks):
        return None
    peak = peaks[np.argmax(power[peaks] * cycles[peaks])]  # which favours days over weeks
    is_fundamental = (np.abs(cycles[peaks, None] * [2, 3] - cycles[peak]) < 1).any(1)
    peak = peaks[is_fundamental & (power[peaks] > HARMONIC_POWER * power[peak])].min(initial=peak)
    length = span / cycles[peak]
    busiest = np.angle(np.exp(2j * np.pi * elapsed / length).sum()) / (2 * np.pi)
    return length, times[0] + length * ((busiest + 0.5) % 1)
