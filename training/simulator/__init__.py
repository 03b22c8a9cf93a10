"""A seeded synthetic hospital."""
