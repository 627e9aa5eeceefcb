"""The solvers. Each consumes a Problem, and knows nothing of its inputs."""
