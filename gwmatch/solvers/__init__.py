"""Starts, solvers and refinements. Each consumes a Problem and knows nothing of its inputs."""
