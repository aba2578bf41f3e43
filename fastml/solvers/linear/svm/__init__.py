"""Linear support vector machines, one class against the rest, with a penalised intercept.

A small dense table with the squared hinge and a plain L2 penalty first tries `active_rows.py`.
Otherwise, or if that fails, `fit.choose_route` picks one of three methods:

* "dual" is coordinate descent on the dual (`dual_descent.py`). It takes an L2 penalty without
  penalty weights, on a table of over 500 columns that is wide or whose rows are short for C. The
  classes run side by side. If it proves slow it hands on to another method, unless the table is
  sparse and the loss the plain hinge.
* "newton" is the solver of `glm`, and takes the squared hinge in all other cases.
* "smo" takes the plain hinge in all other cases. That solver has a free intercept, so it gets each
  row twice, the second time negated and in the other class. By symmetry the intercept is then zero.
"""
