"""Measures fastml beside other libraries, and writes the figures of docs/performance.md."""
