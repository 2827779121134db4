"""Infrastructure of a training run: cached stages, worker processes and the training loop."""
