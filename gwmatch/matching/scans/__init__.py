"""One object in two poses."""
