"""The GPU, its memory and the worker process."""
