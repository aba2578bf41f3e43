"""The fitted state of each family of models, as fastml and as scikit-learn keep it.

Each module has a dict `TRANSFERS`, with a `Transfer` under the name of each of its classes.
"""
