"""The studies behind docs/model-card.md: `python -m tests.validation STUDY DATA`."""
