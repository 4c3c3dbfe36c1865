"""`samebits gate`: records a healthy node's results, and checks other nodes against them."""
