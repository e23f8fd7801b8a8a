"""What is to be fitted: the response, the rows that count, and their summary."""
