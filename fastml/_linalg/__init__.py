"""Linear algebra that does not know which model it serves."""
