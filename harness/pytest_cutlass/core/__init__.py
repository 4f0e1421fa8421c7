"""The words and records that every layer shares. Every pytest run imports this package."""
