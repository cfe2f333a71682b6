"""Users' tables, in and out: delimited text, workbooks, Parquet and data frames."""
