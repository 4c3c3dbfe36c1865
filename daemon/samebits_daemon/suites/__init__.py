"""Built-in workloads and users' files, as a runner sees them."""
