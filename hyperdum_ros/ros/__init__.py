"""The node: the only importer of rclpy."""
