"""Where a launch happens."""
