"""The description of a plant and a task: spec, state space, episodes and costs."""
