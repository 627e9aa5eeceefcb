"""Refinement between graphs, whose fine cost is the sparse adjacency matrix.

For a one-to-one map the loss counts the edges that it fails to conserve. The sparse moves run on
the CPU in memory linear in the edges; the dense relaxation runs on the job's device.
"""
