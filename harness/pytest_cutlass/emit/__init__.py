"""Kernel descriptions into emitted source and callable libraries."""
