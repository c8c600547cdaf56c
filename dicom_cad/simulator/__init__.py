"""A simulated modality and receiver, and a synthetic head."""
