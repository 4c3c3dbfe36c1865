"""Takes a sweep from request to findings: plans, dispatches, records, then has it judged."""
