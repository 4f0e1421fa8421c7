import tomllib
from random import Random

import pytest

from pytest_cutlass.core.cases import Decomposition, Expect, Raster, Reduction
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.subjects.search_space import SearchSpace

STREAMK = {"op": "gemm", "arch": "sm90", "a": "f16", "streamk": True}
SM80 = STREAMK | {"arch": "sm80"}


def cases_of(entry):
    return [case for _, cases in Entry.read(entry)[0].listings() for case in cases]


@pytest.mark.parametrize("arch", ["sm90", "sm100"])
def test_the_sweep_splits_under_every_option_that_can(arch):
    split = [case for case in cases_of(STREAMK | {"arch": arch}) if case.expect is Expect.SPLIT]
    options = [case.options for case in split]
    modes = set(Decomposition) - {Decomposition.DATA_PARALLEL}
    assert {each.decomposition for each in options} == modes
    assert {each.reduction for each in options} == set(Reduction)
    orders = {(each.raster, each.swizzle) for each in options if each.raster != "heuristic"}
    assert orders == {(raster, size) for raster in list(Raster)[1:] for size in (1, 2, 4, 8)}
    assert any(case.options.splits > case.problem.k / 64 + 1 for case in split)
    assert any(each.sm_count for each in options)


@pytest.mark.parametrize(
    ("keys", "orders"),
    [
        ({"arch": "sm90", "schedule": "pingpong"}, 4),
        ({"arch": "sm100", "op": "sparse_gemm"}, 4),
        ({"arch": "sm120", "op": "blockscaled_gemm", "a": "nvfp4"}, 4),
        ({"arch": "sm100", "raster": "along_n"}, 1),
        ({"arch": "sm90", "schedule": "warpspecialized"}, 1),
        ({"arch": "sm80"}, 1),
    ],
)
def test_a_persistent_kernel_takes_its_tiles_in_several_orders(keys, orders):
    cases = [x for x in cases_of({"op": "gemm", "a": "f16"} | keys) if not x.problem.is_search]
    assert len({(case.options.raster, case.options.swizzle) for case in cases}) == orders


def test_an_entrys_own_options_reach_every_edge_and_replace_the_sweep():
    cases = cases_of(STREAMK | {"decomposition": "Split-K", "splits": 3})
    listed = [case for case in cases if not isinstance(case.problem, SearchSpace)]
    assert all(case.id.endswith("-splitk-splits3") for case in listed)
    plain = cases_of(STREAMK | {"streamk": False, "swizzle": 1})
    assert sum(case.checked for case in listed) == sum(case.checked for case in plain) - 1


@pytest.mark.parametrize("entry", [STREAMK | {"cluster": "2x2"}, SM80])
def test_a_drawn_case_is_listed_again_by_the_entry_that_is_printed_for_it(entry):
    search, random = cases_of(entry)[-1], Random(0)
    drawn = list(filter(None, (search.problem.case(search, random.randrange) for _ in range(40))))
    assert len(drawn) > 30
    for case in drawn:
        (table,) = tomllib.loads("\n".join(search.problem.entry(case)))["kernels"]
        assert [each.id for each in cases_of(table)] == [case.id]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (STREAMK | {"streamk": False, "splits": 2}, "`splits` needs a kernel with streamk = true"),
        (STREAMK | {"streamk": False, "must_split": "8x8x8"}, "`must_split` needs a kernel with"),
        ({"op": "gemm", "arch": "cpu", "a": "f16", "sm_count": 4}, "`sm_count` needs a kernel"),
        (STREAMK | {"decomposition": "streamed"}, "did you mean stream_k"),
        (STREAMK | {"cluster": "2x2", "sm_count": 3}, "a cluster needs 4 SMs"),
        (STREAMK | {"must_split": "0x8x8"}, "nothing to split"),
        (STREAMK | {"streamk": False, "schedule": "tma", "swizzle": 2}, "a persistent schedule"),
        (SM80 | {"swizzle": 2}, "no choice of `swizzle`"),
        (SM80 | {"decomposition": "stream_k"}, "only by its heuristic"),
        (SM80 | {"splits": 2, "shapes": "8x8x512x2"}, "neither batches nor data_parallel"),
        ({"op": "sparse_gemm", "arch": "sm80", "a": "f16", "batch": 2}, "has no batches"),
        (STREAMK | {"op": "sparse_gemm", "compressor": True}, "cannot have compressor = true"),
        ({"op": "compress", "arch": "sm90", "a": "e2m1"}, "with the sm90 config cannot have a"),
        ({"op": "compress", "arch": "sm100", "a": "nvfp4", "layout": "n"}, "cannot have layout"),
        ({"op": "compress", "arch": "sm90", "a": "f16", "shapes": "huge"}, 'has no "huge"'),
    ],
)
def test_what_a_kernel_cannot_be_asked_is_a_usage_error(entry, message):
    with pytest.raises(BadInput, match=message):
        cases_of(entry)
