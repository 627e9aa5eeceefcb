"""Refinement between surfaces: choosing among coarse plans, then bending one onto the other."""
