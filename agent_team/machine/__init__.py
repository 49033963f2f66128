"""The edges: git, checkouts, process trees, isolation and leases."""
