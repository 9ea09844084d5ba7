"""A result as ROS messages, with no ROS installed."""
