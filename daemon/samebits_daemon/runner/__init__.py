"""The process that loads torch: one for each device, config and independent repeat."""
