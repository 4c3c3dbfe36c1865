"""A capture as a suite: one workload for each op that `samebits capture` saved."""
