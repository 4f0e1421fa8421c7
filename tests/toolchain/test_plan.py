import pytest

from pytest_cutlass.core.terms import Target
from pytest_cutlass.numerics.formats import BF16, F16
from pytest_cutlass.ops.fused_kernel import Strategy, fused_kernel
from pytest_cutlass.ops.voxel.abi import voxel_kernel
from pytest_cutlass.toolchain.plan import plan_units
from pytest_cutlass.toolchain.unit import Hints, Source

GIB = 2**30


def source(number, arch=90, **hints):
    return Source(f"k{number}", (), "", (f"-arch=sm_{arch}",), Hints(**hints))


def seconds(unit):
    return sum(each.hints.seconds for each in unit)


@pytest.mark.parametrize(("count", "jobs"), [(1, 2), (9, 2), (40, 2), (40, 16), (300, 16)])
def test_units_hold_each_kernel_once_by_target_and_the_longest_starts_first(count, jobs):
    sources = [source(n, *([80], [90])[n % 2], seconds=(5, 20)[n % 2]) for n in range(count)]
    units = plan_units(sources, jobs, 8 * GIB)
    assert sorted(each.symbol for unit in units for each in unit) == sorted(
        each.symbol for each in sources
    )
    assert all(len({each.flags for each in unit}) == 1 for unit in units)
    assert list(map(seconds, units)) == sorted(map(seconds, units), reverse=True)


def test_units_are_as_few_as_keep_every_core_busy():
    sources = list(map(source, range(16)))
    assert [len(plan_units(sources, jobs, 16 * GIB)) for jobs in (1, 2, 4, 32)] == [1, 2, 4, 16]


def test_less_memory_makes_smaller_units():
    sources = list(map(source, range(16)))
    assert [len(plan_units(sources, 1, size * GIB)[0]) for size in (16, 6, 1)] == [16, 10, 2]


def test_a_core_with_a_short_unit_takes_the_rest_of_a_long_one():
    sources = [source(16, arch=80, seconds=80), *map(source, range(16))]
    assert list(map(seconds, plan_units(sources, 2, 16 * GIB))) == [220, 100, 80]


def test_like_kernels_share_a_unit():
    sources = [source(number, likeness="ab"[number % 2]) for number in range(8)]
    units = plan_units(sources, 2, 8 * GIB)
    assert sorted("".join(each.hints.likeness for each in unit) for unit in units) == [
        "aaaa",
        "bbbb",
    ]


def test_kernels_that_need_other_headers_stay_apart():
    sources = [source(number, unused=("ab"[number % 2],)) for number in range(4)]
    assert [{each.hints.unused for each in unit} for unit in plan_units(sources, 1, 8 * GIB)] == [
        {("a",)},
        {("b",)},
    ]


def test_a_kernel_that_is_expected_to_fail_has_no_neighbours():
    failing = source(0, alone=True)
    assert [failing] in plan_units([failing, source(1), source(2)], 1, 8 * GIB)


@pytest.mark.parametrize(
    "ours", [fused_kernel(Target.SM90, F16, Strategy.FUSED)[1], voxel_kernel(Target.SM90)]
)
def test_our_own_kernels_are_compiled_without_neighbours_as_in_ops(ours):
    kernels = ours, *(fused_kernel(Target.SM90, a, Strategy.STAGED)[1] for a in (F16, BF16))
    first, *others = (
        Source(each.id, (), "", each.architecture.flags, each.hints) for each in kernels
    )
    units = plan_units([first, *others], 1, 8 * GIB)
    assert sorted(map(set, units), key=len) == [{first}, set(others)]
