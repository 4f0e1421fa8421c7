"""CUDA C++ sources, installed as package data."""
