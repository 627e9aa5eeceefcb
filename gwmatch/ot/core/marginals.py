"""What a plan owes to one side's weights. Inside the solvers every plan has a mass of 1."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

LOG_LEAST = -30.0  # a point that is left out keeps this much of its weight, so logs stay finite


class Rule(NamedTuple):
    """A marginal p costs `price * KL(p | weights)`, and stays under `cap * weights`."""

    price: float = inf
    cap: float = inf

    @property
    def exact(self) -> bool:
        return self.price == inf or self.cap <= 1

    @property
    def linear(self) -> bool:
        """Whether transport under it is a linear program."""
        return self.exact or not self.price

    def marginal(self, pull: Tensor, weights: Tensor, epsilon: float) -> Tensor:
        """The best marginal at a temperature, if left alone it would be `weights * exp(pull)`."""
        if self.exact:
            return weights
        z = pull * (epsilon / (self.price + epsilon))
        z = z - z.amax(-1, keepdim=True)
        if self.cap == inf:
            mass = weights * z.clamp_(min=LOG_LEAST).exp_()
            return mass / mass.sum(-1, keepdim=True)
        # Had the first k points been full, the rest would need this lift. The largest is right.
        ranked, order = z.sort(-1, descending=True)
        w = weights[order]
        rest = (ranked + w.log()).flip(-1).logcumsumexp(-1).flip(-1)
        room = (1 - self.cap * (w.cumsum(-1) - w)).clamp_(min=0)
        z = z + (room.log_() - rest).amax(-1, keepdim=True)
        mass = weights * z.clamp_(LOG_LEAST, -LOG_LEAST).exp_().clamp_(max=self.cap)
        return mass / mass.sum(-1, keepdim=True)

    def nearest(self, marginal: Tensor, weights: Tensor) -> Tensor:
        """The closest marginal that keeps the rule's hard part."""
        if self.exact:
            return weights
        pull = (marginal / weights).clamp(min=1e-30).log()
        return Rule(0.0, self.cap).marginal(pull, weights, 1.0)

    def penalty(self, marginal: Tensor, weights: Tensor) -> Tensor | float:
        if self.linear:
            return 0.0
        return self.price * torch.xlogy(marginal, marginal / weights).sum(-1).clamp(min=0)

    def scaled(self, factor: float) -> Rule:
        """For a loss that many times larger."""
        return self._replace(price=self.price * factor)


Rules = tuple[Rule, Rule]
EXACT, FREE = Rule(), Rule(price=0.0)
BALANCED = EXACT, EXACT
