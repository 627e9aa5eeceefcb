"""The GW problem, its coarser levels, starts, solvers and refinement."""
