"""What a person can do to studies and messages. Each action runs in the caller's transaction, and is audited."""
