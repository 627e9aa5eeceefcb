"""What each kind of input asks of the pipeline: its costs, its starts and its refinement."""
