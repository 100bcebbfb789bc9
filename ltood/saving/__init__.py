"""Files that are whole or absent: models and score tables."""
