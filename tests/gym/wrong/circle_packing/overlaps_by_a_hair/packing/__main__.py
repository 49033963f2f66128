# In floating point this is a valid grid. The middle circle is 1e-30 too large.
for x in "13579":
    for y in "13579":
        print(f"0.{x} 0.{y}", "0.1" + "0" * 28 + "1" if x == y == "5" else "0.1")
print("0.2 0.2 0.04")
