"""Problem → model.

`run` starts or resumes. A `Recipe` makes a `Plan` from the problem's `Task`, which lacks the known solution. The `Loop`
then feeds chunks of `labels` to `descent` until the budget is spent, and has the `Examiner` measure the result.

An equation that reads its own solution has a `staged_plan` and `staged_labels` instead, and the same loop.
"""
