"""Pictures of a scan and its findings. They are made in memory, for any output to use."""
