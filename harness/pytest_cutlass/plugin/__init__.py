"""The pytest plugin. Every pytest run loads it, so the suite is imported only when it is used."""

# Each comes after those that it imports, or pytest warns that it cannot rewrite them.
pytest_plugins = [
    "pytest_cutlass.plugin.options",
    "pytest_cutlass.plugin.benchmark",
    "pytest_cutlass.plugin.xdist",
    "pytest_cutlass.plugin.collection",
    "pytest_cutlass.plugin.uncollected",
    "pytest_cutlass.plugin.evidence",
    "pytest_cutlass.plugin.running",
    "pytest_cutlass.plugin.stale",
]
