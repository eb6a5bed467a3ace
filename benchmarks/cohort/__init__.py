"""The serving pipeline against the annotations of the development cohort."""
