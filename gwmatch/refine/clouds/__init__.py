"""What coordinates add to matching: rigid poses for scans, and other geometries for noisy data."""
