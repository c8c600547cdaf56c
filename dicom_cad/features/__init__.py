"""Arrays to vectors. Knows nothing of DICOM."""
