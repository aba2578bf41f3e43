"""The rows of a table as solvers see them: in blocks, wherever they lie, and with their weights."""
