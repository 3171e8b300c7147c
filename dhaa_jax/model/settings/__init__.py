"""A training run's settings, the files and presets that they come from, and the model they make."""
