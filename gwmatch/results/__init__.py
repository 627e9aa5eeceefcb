"""What the public calls return, in the user's own labels, order and array type."""
