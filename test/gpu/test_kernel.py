"""The fused kernel against the PyTorch gate: on a GPU, or in Triton's interpreter when test/hdc starts it there."""

import os

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
from gate_cases import CASES, gate_case

from hyperdum_ros.hdc.kernel import fused_gate
from hyperdum_ros.hdc.spec import UNCERTAINTY, WEIGHT
from hyperdum_ros.runtime.engine import limit_weights

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="there is no GPU")


def assert_kernel_equals_gate(case, tolerance):
    expected_features, expected_reading = case.gate(*case.arguments)
    features, *other_arguments = (argument.to(DEVICE, copy=True) for argument in case.arguments)
    weighted, reading = fused_gate(case.gate.to(DEVICE), features, *other_arguments)
    assert weighted.data_ptr() == features.data_ptr()
    torch.testing.assert_close(weighted.cpu(), expected_features, atol=tolerance, rtol=0, equal_nan=True)
    torch.testing.assert_close(reading.cpu(), expected_reading, atol=tolerance, rtol=0, equal_nan=True)


@pytest.mark.parametrize(("name", "with_fault_features"), CASES)
def test_it_equals_the_gate(name, with_fault_features):
    assert_kernel_equals_gate(gate_case(name, with_fault_features), tolerance=2e-4)


@pytest.mark.parametrize("name", ["even", "odd"])
def test_it_equals_the_gate_in_fp16(name):
    case = gate_case(name, with_fault_features=True)
    in_fp16 = case._replace(features=case.features.half(), fault_features=case.fault_features.half())
    assert_kernel_equals_gate(in_fp16, tolerance=2e-3)


@pytest.mark.parametrize("name", ["odd", "radial"], ids=["a map for each sample", "one map for all"])
def test_it_limits_the_weights_as_the_host_does(name):
    case = gate_case(name, with_fault_features=True)
    weighted, reading = case.gate(*case.arguments)
    limits = reading[:, WEIGHT] * torch.tensor([0.9, 1.1, 0.2])
    expected_features, expected_reading = limit_weights(weighted, reading, limits)

    arguments = (argument.to(DEVICE) for argument in case.arguments)
    weighted, reading = fused_gate(case.gate.to(DEVICE), *arguments, limits=limits.to(DEVICE))
    torch.testing.assert_close(weighted.cpu(), expected_features, atol=2e-4, rtol=0)
    torch.testing.assert_close(reading.cpu(), expected_reading, atol=2e-4, rtol=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e35])
def test_a_non_finite_feature_raises_the_uncertainty_of_its_own_sample_alone(value):
    case = gate_case("even")
    _, nominal = case.gate(*case.arguments)
    case.features[0, 2, 0, 0] = value
    _, expected = case.gate(*case.arguments)

    _, reading = fused_gate(case.gate.to(DEVICE), *(argument.to(DEVICE) for argument in case.arguments))
    reading = reading.cpu()
    torch.testing.assert_close(reading, expected, atol=2e-4, rtol=0)
    assert reading[0, UNCERTAINTY] > nominal[0, UNCERTAINTY]
    torch.testing.assert_close(reading[1], nominal[1], atol=2e-4, rtol=0)
