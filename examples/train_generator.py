"""Train a toy generator, against positive features that learn to tell it from the data."""

import torch

import gwmatch as gw

torch.manual_seed(0)
generator = torch.nn.Linear(2, 2)
features = gw.ot.GaussianFeatures(2, 32, epsilon=4.0, spread=2.0)
optimizers = (
    torch.optim.Adam(generator.parameters(), lr=0.08),
    torch.optim.Adam(features.parameters(), lr=0.003, maximize=True),
)


def data(n):
    return torch.randn(n, 2) * torch.tensor([1.5, 0.3]) + torch.tensor([2.0, -1.0])


def objective(x, y):
    return gw.ot.positive_sinkhorn(x, y, features=features, epsilon=4.0, tol=1e-3).objective


def gap():
    return gw.ot.sliced(generator(torch.randn(2000, 2)).detach(), data(2000))


before = gap()
for _ in range(80):
    fake, real = generator(torch.randn(200, 2)), data(200)
    (objective(fake, real) - (objective(fake, fake) + objective(real, real)) / 2).backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
print(f"The sliced distance to the data fell from {before:.2f} to {gap():.2f}.")
assert gap() < before / 4
