"""EAT: evolving teams of coding agents that improve a program against a fixed eval."""
