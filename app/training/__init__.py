"""This package takes a queued run to a saved model.

A `TrainerPool` has one `Supervisor` thread for each run that it may train at once. A supervisor
gets a claimed run, hands it to its trainer process, and stores what the trainer reports. Trainers
never touch the database, so one can be slow, stopped or killed without holding anything up.
"""
