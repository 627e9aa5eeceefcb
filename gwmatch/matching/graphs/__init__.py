"""Two graphs, whose fine cost is adjacency. Sparse moves run on the CPU, in linear memory."""
