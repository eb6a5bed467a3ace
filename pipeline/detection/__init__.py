"""The learned detector of lung lesions and pleural fluid."""
