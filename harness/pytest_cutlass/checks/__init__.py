"""Properties that a subject must have, each written once."""
