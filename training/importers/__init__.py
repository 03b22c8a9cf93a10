"""Public data sets as events."""
