"""Clouds that fill many dimensions."""
