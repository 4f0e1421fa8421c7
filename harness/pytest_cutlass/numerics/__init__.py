"""Number formats, memory layouts and error bounds."""
