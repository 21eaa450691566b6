"""What is to be solved: inputs and their box, formulas, coefficients and problem files."""
