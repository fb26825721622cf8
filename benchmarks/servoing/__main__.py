"""Visual servoing: car following beside its baselines, the wrist camera, and other axes."""

from benchmarks.common import main
from benchmarks.servoing.car import car, car_comparison
from benchmarks.servoing.views import poster, wrist, wrist_six_axes

if __name__ == "__main__":
    main("servoing", __doc__, [car, wrist, car_comparison, poster, wrist_six_axes])
