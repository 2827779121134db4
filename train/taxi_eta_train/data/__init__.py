"""Training data: downloads, cleaning, sampling, the calendar and the geography."""
