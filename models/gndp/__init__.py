"""The next-diagnosis model: graph convolutions over a patient's visits."""
