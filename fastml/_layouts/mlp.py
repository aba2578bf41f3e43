"""The codes by which the kernels identify a layer's activation."""

IDENTITY, RELU, LOGISTIC, TANH, SOFTMAX, EXP = range(6)

HIDDEN = {"identity": IDENTITY, "logistic": LOGISTIC, "tanh": TANH, "relu": RELU}
OUTPUTS = {"identity": IDENTITY, "logistic": LOGISTIC, "softmax": SOFTMAX, "exp": EXP}
