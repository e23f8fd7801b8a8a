"""From a queued run to a saved model.

A `crew` has one `slot` for each of its `places`, the runs that it may train at once. A slot is a
thread: it gets a claim, hands it to its `trainer` process, and writes what that reports. Trainers
never touch the database, so one can be slow, stopped or killed at any moment without holding
anything up.
"""
