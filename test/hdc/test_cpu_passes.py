import pytest
import torch

from hyperdum_ros.hdc.cpu_passes import can_stream
from hyperdum_ros.hdc.tap import Tap

SHAPE = (3, 8, 48, 60)


@pytest.fixture(scope="module")
def tap():
    torch.manual_seed(0)
    tap = Tap((2, 3), 64, "auto")
    tap.add_nominal("day", tap.pool(torch.rand(20, *SHAPE[1:])).mT.numpy(), torch.device("cpu"))
    tap.gate.gains.data.uniform_(0.1, 0.5)
    return tap


def test_inference_gives_what_training_gives(tap):
    features = torch.rand(SHAPE)
    features[1, :, :24, 40:] += 1
    expected, expected_reading = tap(features)
    with torch.no_grad():
        assert can_stream(features, 2, 3)
        weighted, reading = tap(features)
    assert not torch.allclose(weighted, features, atol=0.1)
    torch.testing.assert_close(weighted, expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(reading, expected_reading, atol=1e-3, rtol=0)


@torch.no_grad()
def test_memory_is_used_again_only_once_no_view_of_it_is_left(tap):
    first, _ = tap(torch.rand(SHAPE))
    address = first.data_ptr()
    view = first[1]
    expected = view.clone()
    del first

    second, _ = tap(torch.rand(SHAPE))
    assert torch.equal(view, expected)

    del view
    third, _ = tap(torch.rand(SHAPE))
    assert second.data_ptr() != address
    assert third.data_ptr() == address
