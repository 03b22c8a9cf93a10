"""Training the next-diagnosis model."""
