"""The suite: a registry of kernels and problems, and one test module a stage."""
