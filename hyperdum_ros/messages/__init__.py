"""A result as ROS messages, for rclpy's types or a bag's."""
