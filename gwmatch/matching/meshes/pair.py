"""Two surfaces side by side: their candidate maps, and how good each is."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._iterate import Run, iterate
from ...gromov.multiscale import Hierarchy
from ...linalg.matrices import Dense, Factored
from ...linalg.neighbours import SEARCH_AXES
from ...ot.core.candidates import embed
from . import zoomout
from .arap import Fit, Side, bend, walk
from .levels import Levels

PATCHES = 400  # cells on which maps are judged: several around each limb
# Steps and tolerance of bending. A coarse mesh rounds the last slip away, but a fine one shows it.
COARSE, FINE = (40, 5e-3), (100, 1e-3)
MIRROR = 0.1  # what a mirrored map adds to twice its misfit, so that it wins only if nothing fits
TIE, SLACK = 1.1, 0.005  # scores within this factor, and then this margin, are about as good
ASTRAY = 0.1  # as a share of the root of the area: a point this far off has gone elsewhere


@dataclass(frozen=True, eq=False)
class Candidate:
    plan: Tensor  # between the search's cells
    masses: tuple[Tensor, Tensor]  # its marginals, on the patches
    maps: tuple[Tensor, Tensor]  # between patches, each way
    frames: tuple[Tensor, Tensor] | None  # that align the eigenfunctions; a part has none
    score: float  # about 0.05 between poses, and over 0.15 for a map that is torn
    mirrored: bool
    given: bool  # by the caller, whose choice among mirror images and close rivals stands


class Pair:
    """`sides` are the coarse shells, and `anchors` their known pairs of nodes."""

    def __init__(
        self, hierarchy: Hierarchy, levels: list[Levels], sides: list[Side], anchors: list[NDArray]
    ) -> None:
        self.hierarchy, self.levels, self.anchors, self._sides = hierarchy, levels, anchors, sides
        self.level, cells = hierarchy.level(PATCHES), (hierarchy.x, hierarchy.y)
        self.patches = [
            level.patches(cut, PATCHES, side.scale)
            for level, cut, side in zip(levels, cells, sides)
        ]
        self.patch_of = [level.patch_of(cut, PATCHES) for level, cut in zip(levels, cells)]
        self.node_of = [np.zeros(len(side.points), np.int64) for side in self.patches]
        for node, patch in zip(self.node_of, self.patch_of):
            node[patch] = np.arange(len(patch))
        linear = self.level.linear
        self.guide = None if linear is None else linear.dense().cpu().float() / self.level.spread

    def sides(self, mirrored: bool) -> list[Side]:
        x, y = self._sides
        return [x._replace(scale=-x.scale) if mirrored else x, y]

    def judge(self, plans: Tensor, given: bool = False) -> list[Candidate]:
        """From a batch of plans between cells; best first."""
        lifted, frames = Dense(self.hierarchy.lift(plans, self.level)), None
        p, q = (side.cpu().float() for side in lifted.marginals())
        if self.level.partial:  # a part's eigenfunctions are not those of its whole
            costs = self.level.linearize(lifted)[0].dense().cpu()
            forth, back = costs.argmin(2), costs.argmin(1)
        else:
            x, y = self.patches
            forth, back, *frames = zoomout.zoomout(x, y, lifted.values.cpu().float(), self.guide)
        scores, mirrored = self._score(forth, back, p, q, given)
        return [
            Candidate(
                *(plans[k], (p[k], q[k]), (forth[k], back[k])),
                None if frames is None else (frames[0][k], frames[1][k]),
                *(float(scores[k]), bool(mirrored[k]), given),
            )
            for k in scores.argsort(stable=True)
        ]

    def _score(
        self, forth: Tensor, back: Tensor, p: Tensor, q: Tensor, given: bool
    ) -> tuple[Tensor, Tensor]:
        x, y = self.patches
        misfit = (zoomout.misfit(x, y, forth) * p).sum(2) + (zoomout.misfit(y, x, back) * q).sum(2)
        proper, reflected = misfit / 2
        scores = torch.minimum(proper, 2 * reflected + MIRROR)
        if given:
            scores = (torch.minimum(proper, reflected) - SLACK) / TIE
        if self.guide is not None:
            scores += (self.guide[torch.arange(len(x.points)), forth] * p).sum(1)
        if len(self.anchors[0]):
            tails, heads = (patch[k] for patch, k in zip(self.patch_of, self.anchors))
            gaps = (y.points[forth[:, tails]] - y.points[heads]).norm(dim=2)
            scores += (gaps / ASTRAY - 1).clamp(0, 1).mean(1) / 2
        return scores, reflected < 0.7 * proper

    def disagreement(self, one: Candidate, other: Candidate) -> float:
        """The share of the source that two maps send to different places."""
        there = self.patches[1].points
        gaps = (there[one.maps[0]] - there[other.maps[0]]).norm(dim=1)
        return float(one.masses[0] @ (gaps > ASTRAY).float())

    def bend(self, candidate: Candidate, fine: bool) -> tuple[Candidate, Run[Fit]]:
        """The source bent into place, and the candidate as that leaves it."""
        x, y = self.sides(candidate.mirrored)
        maps = [self.node_of[1 - k][candidate.maps[k].numpy()[self.patch_of[k]]] for k in (0, 1)]
        here, there = self._places(candidate)
        (forth, _), (back, _) = walk(here, there, [x.shell.paths, y.shell.paths], maps)
        run = iterate(bend(x, y, forth, back, self.anchors), *(FINE if fine else COARSE), 1e-3)
        to, fro = (
            torch.from_numpy(self.patch_of[1 - k][partner[self.node_of[k]]])
            for k, partner in enumerate((run.state.forth, run.state.back))
        )
        score = self._score(to[None], fro[None], *candidate.masses, candidate.given)[0]
        return replace(candidate, maps=(to, fro), score=float(score)), run

    def _places(self, candidate: Candidate) -> list[NDArray]:
        """The nodes of both sides, in coordinates in which partners are close."""
        if candidate.frames is not None:
            frames = zip(self.levels, candidate.frames)
            return [side.functions[:, : len(frame)] @ frame.numpy() for side, frame in frames]
        (n, m), hierarchy = candidate.plan.shape, self.hierarchy
        plan = Factored(candidate.plan, torch.eye(m).to(candidate.plan))
        spread = hierarchy.x.members(n) @ plan @ hierarchy.y.members(m).T
        gradient = hierarchy.problem.linearize(spread)[0]
        assert isinstance(gradient, Factored)
        places = zip(embed(gradient, *spread.marginals()), self.levels)
        return [t[:, :SEARCH_AXES].cpu().numpy()[side.member] for t, side in places]
