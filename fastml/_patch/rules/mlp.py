"""The rule for neural networks."""

from typing import Any

from fastml._patch.call import Call, refuse_if


def network(call: Call) -> Any:
    is_warm = call.resumes and call.method == "fit"
    refuse_if(is_warm, "A warm start keeps scikit-learn's count of epochs without progress.")
    return call.run()
