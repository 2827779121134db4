"""Process-level utilities: exceptions, CPU limits and atomic writes."""
