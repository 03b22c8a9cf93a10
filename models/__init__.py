"""The two networks, the ontology and saved bundles. Knows nothing of Kafka, Redis or cases."""
