"""A drone learns where in its view the car is that it must follow.

It needs the extras `bullet` and `vision`, and a few minutes.
"""

import gymnasium as gym

from controllers import VisualServo
from controllers.servoing.comparison import compare, plot_comparison, summarize
from controllers.servoing.film import film
from mbrl.pictures import save_gif

env = gym.make("mbrl/CarFollowing-v0")
servo = VisualServo.from_env(env, seed=0)
equal = servo.learn_dynamics(env).policy  # it knows how to move, but not what matters
learned = servo.learn(env, trials=10).policy
learned.save("car_servo.mbrl")

# A town and cars that it has never seen, in other light.
novel = gym.make("mbrl/CarFollowing-v0", town=1, split="novel", light_change=0.3)
table = compare(novel, {"equal weights": equal, "learned weights": learned}, episodes=5)
print(summarize(table))
plot_comparison("car_comparison.png", table, highlight="learned weights")
save_gif("car_servo.gif", film(novel, learned, seed=0), dt=0.1)
