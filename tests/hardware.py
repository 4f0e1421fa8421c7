"""Marks for the tests that need torch to have a GPU."""

import pytest
import torch

_CAPABILITY = torch.cuda.get_device_capability() if torch.cuda.is_available() else (0, 0)

on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
from_ampere = pytest.mark.skipif(_CAPABILITY < (8, 0), reason="needs a GPU of sm80 or later")
on_hopper = pytest.mark.skipif(_CAPABILITY != (9, 0), reason="needs an sm90 GPU")


def cpu_and_cuda(mark):
    """Runs a test with each `device`, and puts the mark on "cuda"."""
    return pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=mark)])
