"""Three heirs pair six rooms with six furnishings, by their own tastes, and end equally happy."""

import numpy as np

import gwmatch as gw

tastes = np.random.default_rng(0).random((3, 6, 6))
tastes /= tastes.mean((1, 2), keepdims=True)  # a blind third is worth 1/3 to everyone
division = gw.ot.equitable(tastes, utilities=True)
for heir, (plan, utility) in enumerate(zip(division.couplings, division.costs)):
    print(f"heir {heir} takes {plan.dense().sum():.0%} of the goods, worth {utility:.3f}")
assert np.allclose(division.costs, division.value) and division.value > 1 / 3
