"""ML and MAP layers and calibration, for any classifier's logits."""
