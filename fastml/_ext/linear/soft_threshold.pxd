# The coefficient that minimises an elastic net's objective along one coordinate.


cdef inline double soft_threshold(
    double w, double neg_grad, double curvature, double l1, double l2, bint positive
) noexcept nogil:
    neg_grad += curvature * w
    if neg_grad > l1 and curvature > 0:
        return (neg_grad - l1) / (curvature + l2)
    if neg_grad < -l1 and curvature > 0 and not positive:
        return (neg_grad + l1) / (curvature + l2)
    return 0
