"""Generalised linear models: a smooth loss with an elastic-net penalty, certified by a duality gap.

Each round starts from the best approximation of the Hessian that is worth its cost. L-BFGS steps
then correct it, for about twice the Hessian's cost and at most 30 steps (Nocedal and Wright,
Numerical Optimization, 2006). With an L1 term, a Hessian gives proximal Newton steps instead (Lee,
Sun and Saunders, 2014), which the lasso's coordinate descent solves. BFGS updates keep that Hessian
in use for as long as its steps descend fast, also from one alpha of a path to the next. A
smooth path likewise keeps its Hessian and its L-BFGS steps.

Files:

* `path.py` and `logistic.py`: the entry points. A single fit is a path with one alpha. On a wide
  table, the squared hinge reaches a small alpha through larger ones.
* `data.py` and `problem.py`: the checked data, the start, and the model that is returned.
* `losses.py`: the binomial, multinomial, Poisson and squared hinge losses.
* `objective.py` and `passes.py`: the value, the gradient and the Hessian, block by block.
* `solve.py`: the outer loop, and plain gradient descent.
* `newton.py`, `curvature.py` and `line_search.py`: the rounds, their directions and their lengths.
* `working_set.py`: with an L1 term, rounds on a copy of the few columns that matter.
* `sweeps.py`: with an L1 term and sparse columns, proximal Newton steps without a Hessian.
* `small.py`: Newton's method in a few calls, on a small dense table.
* `row_space.py`: with an L2 term alone, a start for a wide table from the products of its rows.
* `stopping.py`: the stopping rule, which rests on `duality_gap.py` and `separation.py`.
* `far_rows.py`: rows over 1e10 spreads from the rest, which are fitted from that distance.

`newton.choose_route` picks the approximation for each round:

* "hessian" is the whole Hessian. It is taken if it costs at most 3 ms, eight passes over X, or the
  passes since the last Hessian, whichever is most. A dense path also affords a quarter of a pass
  for each alpha.
* "blocks" is one diagonal block for each class, under the same budget. It needs a smooth objective.
  An unpenalised fit takes at least these in its first round, whatever they cost.
* "diagonal" is taken otherwise, and always if the matrices would exceed 128 MB. With an L1 term,
  a sparse table and a single score, `sweeps.py` takes its place.

The duality gap is taken at the model's own errors, which costs no pass, or else at those that a
Newton step predicts. It allows for rounding of about 1e-13 of the gradient's terms.
"""
