"""scikit-learn's own installed tests, run against fastml's classes. See docs/conformance.md."""
