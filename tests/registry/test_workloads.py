import pytest

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.registry.files import load_cases


@pytest.fixture
def timed(registry):
    """Whether each timed problem of an entry also gets every check."""

    def timed(*lines):
        text = "\n".join(['[[kernels]]\nop = "gemm"\narch = "sm90"\na = "f16"', *lines])
        cases = load_cases(registry(text))
        return {each.id.partition("/")[2]: each.checked for each in cases if each.timed}

    return timed


def test_the_workloads_keep_the_ids_that_histories_hold(timed):
    assert timed() == {"2048x2048x4096": False, "16x4096x4096": False}
    assert list(timed("streamk = true"))[2:] == [
        "256x512x16384",
        "256x512x16384-dataparallel",
        "1536x1536x4096",
        "1536x1536x4096-dataparallel",
    ]


def test_listed_shapes_are_timed_too_unless_empty_or_refused(timed):
    lines = 'shapes = ["8x8x8", "0x8x8"]', 'refused = "8x8x9"', 'timed = ["16x8x8", "8x8x8"]'
    assert timed(*lines) == {"8x8x8": True, "16x8x8": False}


@pytest.mark.parametrize(("shape", "words"), [("0x8x8", "nothing to time"), ("edges", "timed")])
def test_a_shape_that_cannot_be_timed_is_an_error(timed, shape, words):
    with pytest.raises(BadInput, match=words):
        timed(f'timed = "{shape}"')
