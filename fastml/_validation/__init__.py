"""The one private path that stored models name, and that must therefore stay."""
