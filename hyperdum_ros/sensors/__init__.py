"""Messages to frames: decoding, calibration and synchronisation, shared by the node and the replay."""
