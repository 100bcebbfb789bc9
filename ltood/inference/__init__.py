"""A trained model: scoring, evaluating, saving and loading it."""
