"""`spangate run`: one command of the user's, with a receiver around it."""
