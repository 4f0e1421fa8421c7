"""Verdicts into summaries."""
