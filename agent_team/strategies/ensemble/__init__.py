"""The evolutionary ensemble: solvers and the guidance that steers their authors evolve together."""
