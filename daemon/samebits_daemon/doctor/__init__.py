"""`samebits doctor`: the usual causes of trouble, each looked for without changing anything."""
