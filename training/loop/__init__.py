"""A run, and the one loop that takes any of its stages from step to step."""
