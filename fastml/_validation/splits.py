"""The name under which the splitter of an inner cross-validation is stored.

A model that was fitted with `groups` inside `cross_validate_report` or a wrapper holds one.
"""

from fastml._crossval.splits import SubjectSplitter

__all__ = ["SubjectSplitter"]
