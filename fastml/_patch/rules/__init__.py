"""Give each call scikit-learn's meaning, where fastml's own differs.

A rule takes a `Call` and returns its result. It translates parameters and results around
`call.run()`, or leaves the call to scikit-learn: with `UnsupportedOptionError` if fastml lacks
something, and with `ValueError` if scikit-learn will refuse it. docs/compatibility.md lists the
differences that need one.
"""
