"""`hyperdum fit`: a model adapted to a rig, with no labels, no gradient step and no PyTorch."""
