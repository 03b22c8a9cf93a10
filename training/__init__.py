"""Data sets built by the streaming core, training, importers and the simulator."""
