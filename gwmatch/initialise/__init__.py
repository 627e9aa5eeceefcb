"""Starts: guesses at how two spaces line up, and the search among them."""
