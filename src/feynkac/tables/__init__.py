"""Tables in and out: CSV, TSV and workbooks, as people save them.

A file becomes `grids` of cells, in one of which `header` finds the column names. `omissions` accounts for every row
that is no query, and `reading` gives the others in pieces, with their `numbers`. `queries`, `trades` and `quotes` are
the three uses of that, and `writing` is the way out.
"""
