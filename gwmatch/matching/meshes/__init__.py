"""Two surfaces: ZoomOut and local rigidity choose among plans, and ARAP bends one into place."""
