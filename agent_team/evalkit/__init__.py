"""EAT's eval kit for kernels. It needs Python 3.9 or later, and numpy or torch.

The judge makes the inputs, checks every result and owns the outside clock. The driver is a second
process, and the only one that loads the candidate. Start reading at judge.py; what to compute is in ../problem.py.
"""
