"""Flow a cloud onto a ring. Entropy makes the objective shrink it; the divergence does not."""

import torch

import gwmatch as gw

angles = torch.linspace(0, 2 * torch.pi, 101)[:-1]
ring = torch.stack([angles.cos(), angles.sin()], 1)
losses = {
    "objective": lambda x: gw.ot.sinkhorn(gw.ot.Cost.from_points(x, ring), epsilon=0.7).objective,
    "divergence": lambda x: gw.ot.sinkhorn_divergence(x, ring, epsilon=0.7),
}
radii = {}
for name, loss in losses.items():
    x = torch.rand(80, 2, generator=torch.Generator().manual_seed(0)).requires_grad_()
    for _ in range(20):
        x.data -= 0.5 * len(x) * torch.autograd.grad(loss(x), x)[0]
    radii[name] = x.detach().norm(dim=1).mean()
    print(f"{name}: mean radius {radii[name]:.2f}")
assert radii["objective"] < 0.85 and radii["divergence"] > 0.95
