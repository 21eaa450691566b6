"""Tables in and out: CSV, TSV and workbooks, as people save them."""
