"""Dense matrix products, and what the other families' products take from them."""
