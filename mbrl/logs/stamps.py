"""One clock for a bag's signals, from their header stamps and the times they were received.

A stamp says when something was measured, free of the transport's jitter. But not every message has
one, and it may come from another computer's clock or a simulation's. Receive times are all on one
clock, so they show which stamps can be compared. Times are integers [ns].
"""

from collections.abc import Sequence

import numpy as np

SECOND, HOUR = 10**9, 3600 * 10**9
SAME_CLOCK = 0.1 * SECOND  # latencies that differ by more belong to different clocks
SLACK = 1.0  # [s] by which messages may overtake each other
WINDOW = 25  # messages, of which one is taken to have met the least latency


def common_clock(signals: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[tuple[np.ndarray, str]]:
    """For each signal's receive times and stamps, its times on one clock and words for them."""
    stamped = {i: _repaired(*pair) for i, pair in enumerate(signals) if _is_clock(pair[1])}
    if not stamped:
        return [(received, "was timed as it was received") for received, _ in signals]
    arrivals = [
        _without_jitter(received, stamped[i]) if i in stamped else received
        for i, (received, _) in enumerate(signals)
    ]
    # The plant lives by the stamps' clock, even where that is slower than the recorder's.
    main = max(stamped, key=lambda i: len(stamped[i]))
    order = np.argsort(arrivals[main])
    known, lags = arrivals[main][order], (arrivals[main] - stamped[main])[order]

    times = []
    for i, arrival in enumerate(arrivals):
        # Only differences pass through floats, which then keep every digit.
        drift = np.interp(arrival - known[0], known - known[0], lags - lags[0])
        aligned = arrival - lags[0] - drift.round().astype(np.int64)
        own = stamped.get(i, arrival)
        apart = abs(own - aligned)  # for a signal without stamps, the main one's latency
        early = i not in stamped and np.median(own - aligned) < -1e-3 * SECOND
        if early or np.quantile(apart, 0.9) > SAME_CLOCK or apart.max() > HOUR / 2:
            times.append((aligned, "is on another clock, and was aligned by its arrival"))
        elif i in stamped:
            times.append((own, f"was timed by its stamps{_latency(*signals[i])}"))
        else:
            times.append((own, "has no stamps to go by, and was timed as it was received"))
    return times


def _is_clock(stamps: np.ndarray) -> bool:
    """Many publishers leave the stamp at zero, or set it once."""
    return len(stamps) > 1 and (np.diff(stamps) != 0).mean() > 0.5


def _repaired(received: np.ndarray, stamps: np.ndarray) -> np.ndarray:
    """A stamp left out gets its neighbour's latency. A simulation's reset becomes a long gap."""
    given = stamps != 0
    given[0] |= stamps[1] < SECOND  # a clock that starts with the recording
    rows = np.flatnonzero(given)
    nearest = rows[np.searchsorted(rows, np.arange(len(stamps))).clip(max=len(rows) - 1)]
    stamps = received - (received - stamps)[nearest]
    back = -np.diff(stamps, prepend=stamps[0])
    # In whole hours, so that every topic is moved by the same.
    return stamps + HOUR * np.where(back > SLACK * SECOND, back // HOUR + 2, 0).cumsum()


def _without_jitter(received: np.ndarray, stamps: np.ndarray) -> np.ndarray:
    """When messages would have arrived at the least latency of their neighbours.

    That is a morphological opening of the latency, which leaves drifts and steps as they are.
    """
    from scipy.ndimage import grey_opening

    lags = received - stamps
    least = grey_opening(np.pad((lags - lags[0]).astype(float), WINDOW, "edge"), WINDOW)
    return stamps + lags[0] + least[WINDOW:-WINDOW].astype(np.int64)


def _latency(received: np.ndarray, stamps: np.ndarray) -> str:
    lag = np.median(received - stamps) / SECOND
    side = "after them" if lag > 0 else "before them, so its publisher's clock is ahead"
    return f", and arrived {1e3 * abs(lag):.3g} ms {side}" if 5e-4 < abs(lag) < 1 else ""
