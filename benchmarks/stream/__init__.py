"""The live system's speed: intake against its peers, latency, and growth."""
