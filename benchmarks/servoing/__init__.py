"""Visual servoing: car following, the wrist camera, and their baselines."""
