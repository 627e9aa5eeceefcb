"""Users' inputs, checked and turned into metrics. Each kind of input has one file."""
