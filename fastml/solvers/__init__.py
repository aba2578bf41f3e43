"""The algorithms at the level of arrays: arrays in, a named tuple out."""
