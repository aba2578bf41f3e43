"""Logistic regression by Newton and quasi-Newton steps, certified by a duality gap.

Each round starts from the best approximation of the Hessian that is worth its cost. L-BFGS steps
then correct it, for about twice the Hessian's cost and at most 30 steps (Nocedal and Wright,
Numerical Optimization, 2006). With an L1 term, a Hessian gives a proximal Newton step on a working
set instead (Lee, Sun and Saunders, 2014).

Files:

* `fit.py`: the entry point, the outer loop and plain gradient descent.
* `data.py` and `objective.py`: the checked data; the loss with its gradient and Hessian.
* `newton.py`: the rounds and their line searches.
* `stopping.py`: the stopping rule, which rests on `duality_gap.py` and `separation.py`.
* `far_rows.py`: rows over 1e10 spreads from the rest, which are fitted from that distance.

`newton.choose_route` picks the approximation for each round:

* "hessian" is the whole Hessian. It is taken if it costs at most 3 ms, eight passes over X, or the
  passes since the last Hessian, whichever is most.
* "blocks" is one diagonal block for each class, under the same budget. It needs a smooth objective.
  An unpenalised fit takes at least these in its first round, whatever they cost.
* "diagonal" is taken otherwise, and always if the matrices would exceed 128 MB.

The duality gap is taken at the model's probabilities, which costs no pass, or else at those that a
Newton step predicts. It allows for rounding of about 1e-13 of the gradient's terms. The loss runs
on Numba whatever the backend.
"""
