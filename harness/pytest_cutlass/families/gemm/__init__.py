"""What the matrix products of every family share."""
