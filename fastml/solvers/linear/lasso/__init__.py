"""The lasso and the elastic net, by coordinate descent on working sets (Massias and others, 2018).

Routes: `descent` goes through the working set's Gram matrix, or through the residuals. Where the
Gram matrix would lose too many digits, `active_set` works on a triangular factor of X.
"""
