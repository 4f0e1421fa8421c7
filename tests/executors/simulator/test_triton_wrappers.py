"""What a wrapper may do around its kernels when it is simulated: CUDA's words and autotuning."""

from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

import pytest
import torch
import triton_kernels as kernels
from triton_cases import case_of, complaint, declare

from pytest_cutlass.runner.stages import check_simulated

triton, tl = kernels.triton, kernels.tl
SHAPE = "32x32x96"
SMALL = {"M": 32, "N": 32, "K": 32, "SPLITS": 1}
product = partial(kernels.pointers, **SMALL)


def found(function, target="sm90", shape=SHAPE):
    return complaint(declare(function), target, shape)


@pytest.mark.parametrize(("target", "capability"), [("sm90", (9, 0)), ("sm120", (12, 0))])
def test_a_wrapper_may_name_cuda_and_finds_its_target(target, capability):
    def wrapper(a, b):
        assert (a.is_cuda, a.device.type, torch.cuda.is_available()) == (True, "cuda", True)
        assert torch.cuda.get_device_capability(a.device) == capability
        assert torch.cuda.get_device_properties(0).multi_processor_count == 5
        driver = triton.runtime.driver.active
        assert divmod(driver.get_current_target().arch, 10) == capability
        assert a.device == driver.get_active_torch_device()
        d = torch.empty(len(a), b.shape[1], device="cuda:0")
        assert d.isnan().all()
        with torch.cuda.device(a.device), torch.device("cuda"):
            product(a.cuda(), b.to("cuda") * torch.ones(1).half().to(b.device), d)
        torch.cuda.synchronize()
        return d

    assert found(wrapper, target) == ""


def test_everything_is_put_back_even_after_a_fault():
    def state():
        tuner = triton.runtime.autotuner.Autotuner
        owners = triton.runtime.driver, torch.cuda, torch.cuda.Stream, tuner, tuned
        vars(tuned).pop("best_config", None)
        return [dict(vars(each)) for each in owners], dict(tuned.cache), torch.empty(1).device

    tuned = autotuned({"K": 32}, {"K": 16})
    before = state()
    assert found(partial(kernels.launch, tuned)) == ""
    assert "illegal" in found(lambda a, b, d: kernels.launch(tuned, a, b, d[16:]))
    assert state() == before


@pytest.mark.parametrize("devices", [None, "cuda"])
def test_a_wrapper_may_be_a_custom_operator(devices):
    @torch.library.custom_op(f"triton_tests::on_{devices}", mutates_args=(), device_types=devices)
    def operator(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        product(a, b, d := torch.empty(len(a), b.shape[1], device="cuda"))
        return d

    assert found(lambda a, b: operator(a, b)) == ""
    assert found(lambda a, b: getattr(torch.ops.triton_tests, f"on_{devices}")(a, b=b)) == ""


def streams(a, b, d):
    torch.cuda.Stream()


def times(a, b, d):
    triton.testing.do_bench(lambda: product(a, b, d))


def falls_back(a, b, d):
    try:
        product(a, b, d[16:])
    except Exception:
        product(a, b, d)


def allocates_too_little(a, b):
    product(a, b, d := torch.empty(len(a) - 1, b.shape[1], device="cuda"))
    return d


@triton.jit
def clock_kernel(d):
    tl.store(d, tl.extra.cuda.globaltimer().to(tl.float32))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a, b: a.float() @ b.float(), "* skipped: *the function launched no Triton kernel"),
        (lambda a, b, d: clock_kernel[1,](d), "* skipped: not simulated: %globaltimer"),
        (lambda a, b, d: clock_kernel[1, 2**16](d), "* failed: *refuses a grid of 1 x 65536 x 1*"),
        (streams, "* skipped: not simulated: *wrappers.py:* needs a real GPU: torch.cuda.Stream()"),
        (lambda a, b: torch.mm(a, b, out_dtype=torch.float32), "* skipped: *needs a real GPU*"),
        (times, "* skipped: not simulated: *needs a real GPU*"),
        (falls_back, "* failed: *illegal address: it writes * of d, which has 4096 bytes*"),
        (
            allocates_too_little,
            "* failed: * of the tensor for `d`, which has 3968 bytes*, at triton_kernels.py:*",
        ),
    ],
)
def test_what_cannot_pass_says_why(function, words):
    assert fnmatchcase(found(function), words)


@triton.jit
def gathering_kernel(table, d):
    places = tl.arange(0, 1024)
    tl.store(d + places, tl.load(tl.load(table).to(tl.pointer_type(tl.float32)) + places))


def test_a_kernel_may_find_an_address_in_a_table():
    def wrapper(a, b, d):
        sums = a.float() @ b.float()
        gathering_kernel[1,](torch.tensor([sums.data_ptr()], device="cuda"), d)

    assert found(wrapper) == ""


def autotuned(*changes, kernel=kernels.pointer_kernel, **options):
    configs = [triton.Config(SMALL | each, num_stages=3) for each in changes]
    return triton.autotune(configs, key=["m", "n", "k"], **options)(kernel)


def configurations(function, target="sm90"):
    *verdicts, listing = check_simulated(case_of(declare(function), target, SHAPE))
    assert {each.outcome for each in verdicts} <= {"passed", "reported"}
    return [
        (label, int(name.split("K=")[1].split(",")[0])) for label, name in listing.finding.notes
    ]


def test_each_configuration_runs_unless_it_is_pruned_or_too_large():
    pruning = {
        "early_config_prune": lambda configs, *_, **__: configs[1:],
        "perf_model": 1,
        "top_k": 1,
    }
    tuned = autotuned({"K": 64}, {"K": 512}, {"K": 32}, {"K": 16}, prune_configs_by=pruning)
    expected = [("unfit", 512), ("ran", 32), ("ran", 16)]
    assert configurations(partial(kernels.launch, tuned), "sm120") == expected


def test_under_a_limit_the_seed_chooses_configurations_and_a_wrapper_sees_which():
    def wrapper(a, b, d):
        kernels.launch(tuned, a, b, d)
        seen.add(tuned.best_config.kwargs["K"])

    tuned, chosen = autotuned({"K": 32}, {"K": 16}), set()
    case = case_of(declare(wrapper), "sm90", SHAPE)
    subject = replace(case.subject, executor=replace(case.subject.executor, most_configurations=1))
    for seed in range(8):
        seen = set()
        listing = check_simulated(replace(case, subject=subject, run_seed=seed))[-1]
        (depth,), notes = seen, dict(listing.finding.notes)
        assert notes.keys() == {"ran", "untried"}
        assert f"K={depth}" in notes["ran"]
        chosen.add(depth)
    assert chosen == {16, 32}


def test_two_kernels_each_go_through_their_configurations():
    def wrapper(a, b, d):
        kernels.launch(first, a, b, d)
        second[1,](d, 0, 0, 0)

    @triton.jit
    def idle_kernel(
        d, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, SPLITS: tl.constexpr
    ):
        pass

    first = autotuned({"K": 32}, {"K": 16})
    second = autotuned({"K": 1}, {"K": 2}, {"K": 3}, kernel=idle_kernel)
    assert sorted(configurations(wrapper)) == [("ran", each) for each in (1, 2, 3, 16, 32)]


def test_a_failure_names_its_configuration():
    unmasked = kernels.pointer_kernel.fn
    tuned = autotuned({"K": 32}, {"K": 64}, {"K": 16}, kernel=unmasked)
    words = "completes failed: *illegal address*config  pointer_kernel with M=32, N=32, K=64, *"
    assert fnmatchcase(found(partial(kernels.launch, tuned, WHOLE=True)), words)


def test_it_fails_if_no_configuration_fits():
    tuned = autotuned({"K": 512}, {"K": 512, "SPLITS": 2})
    assert "OutOfResources" in found(partial(kernels.launch, tuned), "sm120")


@pytest.mark.parametrize(
    ("options", "zeroes", "is_right"),
    [
        ({"reset_to_zero": ["d"]}, True, True),
        ({"restore_value": ["d"]}, True, True),
        ({}, True, False),  # the autotuner's own launch adds to d
        ({"reset_to_zero": ["d"]}, False, False),  # that zeroes d only in the first call
    ],
)
def test_sums_into_d_need_the_autotuners_hooks_and_the_wrappers_zeros(options, zeroes, is_right):
    def wrapper(a, b, d):
        kernels.launch(tuned, a, b, d.zero_() if zeroes else d)

    tuned = autotuned({"SPLITS": 2}, {"SPLITS": 3}, **options)
    assert fnmatchcase(found(wrapper), "" if is_right else "* failed: * elements wrong*")
