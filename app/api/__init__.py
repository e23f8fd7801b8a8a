"""The HTTP layer, with a router for each resource and the conventions that they share.

A request passes through `request_log.py`, `access.py` and `admission.py` before its route.
`app/main.py` puts those layers together.
"""
