"""The training stages and the loop that they share."""
