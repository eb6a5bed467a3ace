"""Signed reports: taking them in, and learning from them."""
