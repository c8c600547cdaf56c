"""Triage of axial T2 brain MR. Research software, not a medical device."""

__version__ = "0.1.0"
