"""A person checks a model's verdicts, and the model learns from the corrections."""
