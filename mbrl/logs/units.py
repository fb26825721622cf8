"""The units that a spec fixes: seconds, radians, and radians per second."""

from mbrl.system.space import TURN

DEGREE = TURN / 360


def _table(*rows: tuple[float, str]) -> dict[str, float]:
    return {name: size for size, names in rows for name in names.split()}


# Windows-1252's °, º and µ aren't UTF-8, and are decoded as \xb0, \xba and \xb5.
TIME = _table(
    (1.0, "s sec secs second seconds"),
    (1e-3, "ms msec millis millisecond milliseconds"),
    (1e-6, r"us µs μs \xb5s usec micros microsecond microseconds"),
    (1e-9, "ns nsec nanosecond nanoseconds"),
    (60.0, "min mins minute minutes"),
    (3600.0, "h hr hour hours"),
)
ANGLE = _table(
    (1.0, "rad rads radian radians"),
    (1e-3, "mrad"),
    (DEGREE, r"deg degs degree degrees ° º \xb0 \xba"),
    (TURN, "rev revs turn turns"),
)
RATE = {
    f"{angle}{per}{second}": size
    for angle, size in ANGLE.items()
    for per in ("/", "_", "_per_", " per ")
    for second in ("s", "sec", "second")
} | _table((DEGREE, "dps"), (TURN / 60, "rpm rev/min"), (TURN, "rps"))
COUNTS = "counts", "count", "cnt", "ticks", "pulses", "steps"  # only the user knows their size
