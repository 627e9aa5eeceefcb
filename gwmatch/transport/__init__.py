"""Linear optimal transport. Nothing here knows of Gromov-Wasserstein."""
