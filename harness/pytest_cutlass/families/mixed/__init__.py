"""Products of a wide operand and a narrow one, which the mainloop widens and scales."""
