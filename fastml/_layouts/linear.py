"""The numbers by which the kernels of linear models know the losses."""

LOGISTIC, POISSON, SQUARED_HINGE = range(3)
MAX_LOG_RATE = 300.0  # a larger score counts as this, so that a step too far overflows nothing
