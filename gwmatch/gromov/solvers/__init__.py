"""The three GW solvers."""
