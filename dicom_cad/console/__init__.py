"""The HTTP side: pages, API, metrics and STOW-RS."""
