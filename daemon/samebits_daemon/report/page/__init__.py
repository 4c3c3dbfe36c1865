"""The report as a web page, and the daemon's other pages."""
