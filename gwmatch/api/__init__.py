"""The public calls: they check their arguments, and pick a route."""
