from dataclasses import replace

import numpy as np
import pytest

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Verdict
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.faults import apply_faults, covering
from pytest_cutlass.registry.files import BUILT_IN, load_cases, load_faults

FAULT = """
[[faults]]
cases = ["gemm-sm90-*/0x*", "!*-f64/*"]
check = "completes"
message = "failed to launch"
reason = "An empty grid is launched."
upstream = "https://example.org/1"
versions = ">=4.2,<4.4"
"""
ID, DETAIL = "gemm-sm90-f16/0x8x8", "accepted, then failed to launch"


@pytest.mark.parametrize(
    ("verdict", "version", "outcome"),
    [
        (
            Verdict(ID, Check.COMPLETES, Outcome.FAILED, Finding(DETAIL)),
            "4.2.0",
            Outcome.KNOWN_FAULT,
        ),
        (Verdict(ID, Check.COMPLETES, Outcome.PASSED), "4.3.9", Outcome.FAILED),
        (Verdict(ID, Check.COMPLETES, Outcome.PASSED), "4.10.0", Outcome.PASSED),
        (Verdict(ID, Check.COMPLETES, Outcome.FAILED, Finding(DETAIL)), "4.4.0", Outcome.FAILED),
        (Verdict(ID, Check.COMPLETES, Outcome.FAILED, Finding("hang")), "4.2.0", Outcome.FAILED),
        (Verdict(ID, Check.EXACT, Outcome.FAILED, Finding(DETAIL)), "4.2.0", Outcome.FAILED),
        (
            Verdict("gemm-sm90-f16/80x8x8", Check.COMPLETES, Outcome.FAILED, Finding(DETAIL)),
            "4.2.0",
            Outcome.FAILED,
        ),
        (Verdict("gemm-sm90-f64/0x8x8", Check.COMPLETES, Outcome.PASSED), "4.2.0", Outcome.PASSED),
        (Verdict(ID, Check.COMPLETES, Outcome.SKIPPED), "4.2.0", Outcome.SKIPPED),
    ],
)
def test_a_known_fault_is_strict_and_covers_only_what_it_names(registry, verdict, version, outcome):
    assert apply_faults(verdict, load_faults([registry(FAULT)]), version).outcome is outcome


def test_a_fault_that_is_not_strict_lets_a_pass_stand_and_needs_a_message(registry):
    faults = load_faults([registry(FAULT + "strict = false")])
    for outcome, expected in (Outcome.PASSED,) * 2, (Outcome.FAILED, Outcome.KNOWN_FAULT):
        verdict = Verdict(ID, Check.COMPLETES, outcome, Finding(DETAIL))
        assert apply_faults(verdict, faults, "4.2.0").outcome is expected
    with pytest.raises(BadInput, match="only a `message`"):
        load_faults([registry(FAULT.replace("message", "# message") + "strict = false")])


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ('"completes"', '"complete"', "did you mean completes"),
        ('">=4.2,<4.4"', '"4.2-4.4"', "not a range such as"),
        ("reason =", "# reason =", "`reason` is missing"),
    ],
)
def test_a_mistake_names_the_entry(registry, good, bad, message):
    with pytest.raises(BadInput, match=rf"\[\[faults]] entry 1: .*{message}"):
        load_faults([registry(FAULT.replace(good, bad))])


def test_a_right_refusal_is_as_strict_as_a_pass(registry):
    faults = load_faults([registry(FAULT.replace("completes", "accepts"))])
    refused = Verdict(ID, Check.ACCEPTS, Outcome.REFUSED)
    assert apply_faults(refused, faults, "4.2.0").outcome is Outcome.FAILED


@pytest.mark.parametrize("outcome", [Outcome.PASSED, Outcome.FAILED])
def test_a_user_can_declare_a_listed_fault_fixed(registry, outcome):
    faults = load_faults([registry(FAULT + FAULT + "fixed = true")])
    verdict = Verdict(ID, Check.COMPLETES, outcome, Finding(DETAIL))
    assert apply_faults(verdict, faults, "4.2.0") == verdict


def test_a_strict_fault_in_nan_and_inf_meets_plenty_of_them_at_any_seed():
    """A case with a few passes at some seeds, which a strict entry turns into a false alarm."""
    strict = [fault for fault in load_faults([BUILT_IN]) if fault.strict]
    cases = [x for x in load_cases(BUILT_IN) if covering(strict, x.id, Check.SPECIALS, "4.2.0")]
    samples = [Sample.draw(replace(x, run_seed=n), Check.SPECIALS) for x in cases for n in range(5)]
    assert min(np.count_nonzero(~np.isfinite(x.inputs.a.values)) for x in samples) > 100
