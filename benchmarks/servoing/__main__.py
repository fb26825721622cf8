"""Visual servoing: car following beside its baselines, the wrist camera, and other axes."""

from benchmarks.common import main
from benchmarks.servoing.car import car, car_at_home, car_comparison
from benchmarks.servoing.poster import poster
from benchmarks.servoing.speed import speed
from benchmarks.servoing.views import plates, wrist, wrist_orb

if __name__ == "__main__":
    main(
        "servoing",
        __doc__,
        [speed, wrist, wrist_orb, plates, poster, car, car_comparison, car_at_home],
    )
