"""The stages' results, put together as a bundle."""
