"""The parts from which all layouts are built."""
