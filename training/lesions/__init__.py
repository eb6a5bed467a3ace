"""Training the lesion detector."""
