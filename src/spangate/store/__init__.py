"""The write-ahead log, the Delta tables and the SQL views over them."""
