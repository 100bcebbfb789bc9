"""The long-tail toolbox: one registry per config key."""
