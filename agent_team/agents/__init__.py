"""Coding agents behind one protocol, and the gateway that meters them."""
