"""The ward dashboard: a subscriber to the output topics, its API, and its page."""
