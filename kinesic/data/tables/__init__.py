"""CSV files and workbooks, as people save them."""
