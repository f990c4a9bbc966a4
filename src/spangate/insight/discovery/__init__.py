"""`discover`: what goes wrong in stored runs, before any rule says so."""
