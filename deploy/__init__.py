"""Local Kafka and Redis, and the demo that runs on them."""
