"""The rule for Gaussian mixtures."""

from typing import Any

from scipy import sparse

from fastml._data.gaps import has_gaps
from fastml._patch.call import Call, refuse_if
from fastml._patch.rules.common import reject_if


def gaussian_mixture(call: Call) -> Any:
    start = call.model.init_params
    if call.fits and not call.resumes:
        is_other = start in ("k-means++", "random_from_data")
        refuse_if(is_other, f"fastml starts otherwise from init_params={start!r}.")
    reject_if(sparse.issparse(call.X) or has_gaps("X", call.X), "X is sparse, or holds NaN.")
    result = call.run()
    call.drop_warnings("variance floor")
    return result
