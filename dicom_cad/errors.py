"""The one error that users are meant to see."""


class DicomCadError(Exception):
    """A failure whose message names its cause. It never holds a patient's name or ID."""
