"""Where frames come from: bags, corruptions and the simulated drive."""
