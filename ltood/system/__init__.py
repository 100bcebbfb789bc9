"""The device and what it can do, processes, and streams."""
