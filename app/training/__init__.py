"""Takes a queued run to a saved model.

A worker is a process with a `TrainerPool`, which has one `Supervisor` thread for each run that it
may train at once. A supervisor gets a claimed run, hands it to its trainer process, and stores what
the trainer reports. Trainers never touch the database, so one can be slow, stopped or killed
without holding anything up.

Read `submit.py`, `pool.py` and `supervisor.py` in that order. A trainer process starts in
`trainer.py`, and its main loop is in `fitting.py`.
"""
