"""The risk model: a Longformer over a case's admission text."""
