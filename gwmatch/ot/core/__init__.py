"""Linear transport on checked tensors, which the public calls and the GW solvers share."""
