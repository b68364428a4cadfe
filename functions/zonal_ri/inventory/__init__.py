"""EC2, and files exported from it, as the accounting model."""
