"""Policy search through a learned model: find the goal, plan ways to it, refine on particles."""
