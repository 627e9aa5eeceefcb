"""Distances between many spaces: each is prepared once, and the pairs are shared out."""
