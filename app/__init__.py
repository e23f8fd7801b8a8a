"""fitline: a REST service that trains and serves linear models."""
