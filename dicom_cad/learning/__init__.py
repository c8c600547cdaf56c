"""Estimators, the model file, manifests, cross-validation and metrics. Knows nothing of DICOM."""
