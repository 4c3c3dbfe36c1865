"""What is done with a case, one module for each check."""
