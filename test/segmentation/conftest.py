import pytest

from hyperdum_ros.data.deliver_simulation import write_deliver


@pytest.fixture(scope="session")
def deliver(tmp_path_factory):
    root = tmp_path_factory.mktemp("deliver")
    write_deliver(root, frames=2, side=32, seed=1)
    return root
