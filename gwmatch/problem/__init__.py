"""What is minimised: costs with weights, the loss and its gradient, cells, and entropic steps."""
