"""The rule for neural networks."""

from typing import Any

from fastml._patch.call import Call, refuse_if
from fastml._sklearn.steps import shows_its_classes
from fastml.exceptions import warn


def network(call: Call) -> Any:
    is_warm = call.resumes and call.method == "fit"
    refuse_if(is_warm, "A warm start keeps scikit-learn's count of epochs without progress.")
    if call.method == "predict" and call.name == "MLPClassifier":
        refuse_if(not shows_its_classes(call.model), "Its classes were edited.")
    result = call.run()
    model = call.model
    is_batched = call.fits and model.solver != "lbfgs" and model.batch_size != "auto"
    if is_batched and model.batch_size > call.X.shape[0]:
        warn("Got `batch_size` larger than the number of rows, so each batch holds them all.")
    return result
