"""The Faust worker, its Redis store and the Kafka clients."""
