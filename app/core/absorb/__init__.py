"""Fits with an effect for each level of some columns, which never become features."""
