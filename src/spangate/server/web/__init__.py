"""The web pages: thin edges over the same functions as the commands. Viewing one never changes the store."""
