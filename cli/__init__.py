"""Thin commands over the rest. Heavy modules are imported only by the command that needs them."""
