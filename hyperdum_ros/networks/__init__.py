"""The bird's-eye fusion detector, in PyTorch."""
