"""Camera and lidar 3D detection for ROS 2 that knows when a sensor can't be trusted."""
