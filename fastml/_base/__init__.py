"""What estimators share: their base class, their storage, and the reading of their input."""
