"""The backbone, the neck and the two branches."""
