"""The sizes at which a step is computed another way. None should change which answer is sought.

tests/test_sizes.py checks that quality is alike on both sides of each.
"""

# Points on a side
COMPILED = 128  # a pair's distance is one compiled call
SEARCHED = 256  # the search sees single points, so `match` descends at full rank
FULL_RANK = 400  # dense plans, dense costs and exact transport are as quick as their stand-ins
PINNED = 600  # pins find a copy sooner than the search does
DENSE_PLAN = 1200  # refinement looks at every pair, and beyond this at near neighbours
DENSE_COST = 2048  # a cost is held whole, and beyond this as sampled factors
BRUTE_FORCE = 20_000  # in many dimensions, comparing all pairs beats a k-d tree

# Nodes
WHOLE_GRAPH = 2500  # a map that has failed is solved again as one dense problem
RESTARTED_GRAPH = 5000  # or grown again from other seeds
WHOLE_MESH = 16_000  # a mesh is solved on all of its nodes, and beyond this on a coarser one
