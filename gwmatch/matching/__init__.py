"""The pipeline behind `match` and `distance`, and a strategy for each kind of input."""
