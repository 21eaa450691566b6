"""Problem → model.

`run` starts or resumes. A `Recipe` makes a `Plan` from the problem's `Task`, which lacks the known solution. The `Loop`
then feeds chunks of `labels` to `descent` until the budget is spent, and has the `Examiner` measure the result.
"""
