"""What a person reads about a run, derived from its journal."""
