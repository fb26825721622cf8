"""One clock for a bag's signals, from their header stamps and the times they were received.

A stamp says when something was measured, free of the transport's jitter. But not every message has
one, and it may come from another computer's clock or a simulation's. Receive times are all on one
clock, so they show which stamps can be compared. Times are integers [ns].
"""

from collections.abc import Sequence

import numpy as np

SECOND = 10**9
SAME_CLOCK = 0.1 * SECOND  # latencies that differ by more belong to different clocks
SLACK = 1.0  # [s] by which messages may overtake each other
WINDOW = 25  # messages, of which one is taken to have met the least latency


def common_clock(
    signals: Sequence[tuple[np.ndarray, np.ndarray]],
) -> list[tuple[np.ndarray, str]]:
    """For each signal's receive times and stamps, its times on one clock and words for them."""
    stamped = [i for i, (_, stamps) in enumerate(signals) if _is_clock(stamps)]
    if not stamped:
        return [(received, "was timed as it was received") for received, _ in signals]
    # The plant lives by the stamps' clock, even where that is slower than the recorder's.
    main = max(stamped, key=lambda i: len(signals[i][0]))
    received, stamps = signals[main]
    main_stamps = _without_restarts(stamps)
    start, offset = received[0], received[0] - stamps[0]  # so that floats keep every digit
    main_lag = _least(received - main_stamps - offset)
    main_arrival = np.sort(main_stamps + offset - start + main_lag)

    times = []
    for i, (received, stamps) in enumerate(signals):
        own = _without_restarts(stamps) if i in stamped else received
        arrival = own
        if i in stamped:
            first = received[0] - own[0]
            arrival = own + first + _least(received - own - first).astype(np.int64)
        lag = np.interp(arrival - start, main_arrival, main_lag).round().astype(np.int64)
        moved = arrival - offset - lag
        shift = own - moved  # for a signal without stamps, the main one's latency
        early = i not in stamped and np.median(shift) < -1e-3 * SECOND
        if early or np.quantile(abs(shift), 0.9) > SAME_CLOCK:
            times.append((moved, "is on another clock than the stamps, and was aligned by arrival"))
        elif i in stamped:
            times.append((own, f"was timed by its stamps{_latency(received, stamps)}"))
        else:
            times.append((own, "has no stamps to go by, and was timed as it was received"))
    return times


def _is_clock(stamps: np.ndarray) -> bool:
    """Many publishers leave the stamp at zero, or set it once."""
    return (
        len(stamps) > 1
        and (stamps == 0).mean() <= max(0.01, 1 / len(stamps))
        and ((np.diff(stamps) > 0).mean() > 0.5)
    )


def _without_restarts(stamps: np.ndarray) -> np.ndarray:
    """A simulation's reset becomes a gap of an hour, which ends the episode."""
    steps = np.diff(stamps)
    return stamps + np.append(
        0, np.where(steps < -SLACK * SECOND, 3600 * SECOND - steps, 0).cumsum()
    )


def _least(lags: np.ndarray) -> np.ndarray:
    """The lower envelope, by morphological opening, which leaves drifts and steps as they are."""
    from scipy.ndimage import grey_opening

    return grey_opening(np.pad(lags.astype(float), WINDOW, "edge"), WINDOW)[WINDOW:-WINDOW]


def _latency(received: np.ndarray, stamps: np.ndarray) -> str:
    lag = np.median(received - stamps) / SECOND
    return f", and arrived {1e3 * lag:.3g} ms after them" if 5e-4 < lag < 1 else ""
