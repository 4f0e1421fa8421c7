"""TOML files into validated cases and known faults."""
