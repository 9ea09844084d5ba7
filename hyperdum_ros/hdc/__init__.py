"""HyperDUM on any network's features: projection, prototypes, the gate and its fused kernel."""
