"""A demo: orders, and agents that refund them."""
