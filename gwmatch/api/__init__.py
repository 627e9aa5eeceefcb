"""The public calls: they choose costs and stages, and hold no numerics of their own."""
