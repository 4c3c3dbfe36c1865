"""One watched run of each case, which learns its traits."""
