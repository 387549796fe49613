"""The solver, and the graph of a whole process that it is given."""
