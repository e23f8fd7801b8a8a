"""What the features learn from the training rows, before the weights are solved for."""
