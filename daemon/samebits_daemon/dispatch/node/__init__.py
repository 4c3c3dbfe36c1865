"""The node agent, which runs jobs on one node's devices."""
