"""Reading the task's eat/ folder, and its path rules."""
