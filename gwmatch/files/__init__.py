"""Reading inputs from files, and writing results to them."""
