"""Functions from scaled inputs to a few numbers: the Multilevel network and its relatives."""
