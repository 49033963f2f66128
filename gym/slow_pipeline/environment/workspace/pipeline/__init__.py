"""Turns a web server's access log into a traffic report."""
