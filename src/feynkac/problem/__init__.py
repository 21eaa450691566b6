"""What is to be solved.

A `Problem` reads a problem file into three parts. The `Equation` defines u over its `Box` of inputs, with its `events`,
and is all that simulation sees. The `Hints` say how to train on it, and with the equation make a `Task`, which is
all that training sees. The `KnownSolution` serves validation and plots alone.
"""
