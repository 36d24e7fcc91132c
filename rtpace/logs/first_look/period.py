"""A period at which one step changes the readings visibly, and no dead time is too many steps."""

import math

import numpy as np

from rtpace.core.arrays import Floats

RISE_STEPS = 4
"""In the time that a reading needs at least to cross a third of its span."""
DEAD_STEPS = 15
MAX_DEAD_RISES = 30
"""A later echo is more likely that of the next set point."""
LEAST_STEPS = 150
"""That the log should give."""
_ROUND_S = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600)


def suited_period_s(interval_s: float, readings: Floats, outputs: Floats) -> float:
    """Their rows are usually `interval_s` apart, which is the period unless it could be twice as long."""
    if len(readings) < LEAST_STEPS:
        return _rounded(interval_s)
    from scipy.ndimage import median_filter  # which is slow to load

    smooth = median_filter(readings, (5, 1), mode="nearest")
    rises = [_rise_rows(one) for one in smooth.T]
    dead = (_dead_rows(one, outputs, rise) for one, rise in zip(smooth.T, rises, strict=True))
    wanted_s = interval_s * min(max(min(rises) / RISE_STEPS, max(dead) / DEAD_STEPS), len(readings) / LEAST_STEPS)
    decade_s = 10.0 ** math.floor(math.log10(wanted_s))
    rounds_s = _ROUND_S if 1 <= wanted_s < 2 * _ROUND_S[-1] else (decade_s, 2 * decade_s, 5 * decade_s)
    period_s = max(one for one in rounds_s if one <= wanted_s * 1.05)
    return _rounded(period_s if period_s > 1.9 * interval_s else interval_s)


def _rounded(period_s: float) -> float:
    return next(one for digits in (1, 2, 3) if abs((one := float(f"{period_s:.{digits}g}")) / period_s - 1) < 0.01)


def _rise_rows(reading: Floats) -> int:
    third = np.subtract(*np.percentile(reading, [99.5, 0.5])) / 3
    rows = 1
    while rows < len(reading) // 2 and np.percentile(np.abs(reading[rows:] - reading[:-rows]), 99.5) < third:
        rows = math.ceil(1.2 * rows)
    return rows


def _dead_rows(reading: Floats, outputs: Floats, rise: int) -> int:
    """Until the first strong echo of any output's changes in the reading's, or 0. Feedback's comes before them."""
    from scipy.ndimage import maximum_filter1d

    series, most = np.vstack([reading, outputs.T]), min(len(reading) // 4, MAX_DEAD_RISES * rise)
    changes = series[:, rise:] - series[:, :-rise]
    changes -= changes.mean(axis=1, keepdims=True)
    changes /= np.linalg.norm(changes, axis=1, keepdims=True).clip(min=1e-300)
    spectra = np.fft.rfft(changes, 2 ** (len(reading) + most + rise).bit_length())
    likeness = np.abs(np.fft.irfft(spectra[0] * spectra[1:].conj())).max(axis=0)
    peaks = np.where(likeness == maximum_filter1d(likeness, 2 * rise + 1, mode="wrap"), likeness, 0)[:most]
    return int((peaks >= max(0.8 * likeness.max(), 0.5)).argmax())
