"""HyperDUM on any network's features: `attach`, and under it projection, prototypes, the gate and its fused kernel."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hyperdum_ros.hdc.attachment import Gates, attach

__all__ = ["Gates", "attach"]


def __getattr__(name: str) -> Any:
    """They need PyTorch, which a replay does without."""
    if name not in __all__:
        raise AttributeError(name)
    from hyperdum_ros.hdc import attachment

    return getattr(attachment, name)
