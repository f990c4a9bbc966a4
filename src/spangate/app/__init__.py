"""Settings and the operations on a store, shared by the command line, the server and the Python API."""
