"""Train three linear classifiers and their mixture in turns, against a shift of each sample."""

import torch

import gwmatch as gw

torch.manual_seed(0)
labels = torch.randint(2, (150,)) * 2 - 1
samples = torch.randn(150, 2) * 0.7 + labels[:, None] * torch.tensor([1.0, 0.7])
angles = torch.arange(8) * torch.pi / 4
attacked = samples[:, None] + 0.5 * torch.stack([angles.cos(), angles.sin()], 1)
models = torch.nn.Linear(2, 3)
optimizer, history = torch.optim.Adam(models.parameters(), lr=0.1), []


def losses():
    """Of each model, on each sample, under each shift."""
    return torch.nn.functional.softplus(-models(attacked).permute(2, 0, 1) * labels[:, None])


for _ in range(6):
    mixture = gw.ot.robust_mixture(losses().detach())
    history.append(mixture.value)
    for _ in range(10):
        optimizer.zero_grad()
        torch.tensordot(mixture.weights, losses(), 1).amax(1).mean().backward()
        optimizer.step()
print(f"The worst-case loss fell from {history[0]:.2f} to {history[-1]:.2f}: {mixture.weights}")
assert history[-1] < 0.7 * history[0]
