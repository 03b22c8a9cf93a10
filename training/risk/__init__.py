"""Training the risk model."""
