"""The runner for other machines. SSH, Slurm and Ray differ only in how they start a shell on a node.

On the launching machine, `runner` gives each measurement a `device`. That takes a node from the `pool`, through its
`placement`. The pool gets a shell from a `transport` (`ssh`, `slurm` or `ray`), and `install` starts EAT in it.
On the node, `bootstrap` starts the `node_agent`, which runs the local runner in a copy of the repository (`home`).
The two sides call each other over the `wire`; `supply` is what a node may fetch.
"""
