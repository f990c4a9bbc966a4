"""Break a real server again and again, and check it against an independent list of what it acknowledged."""
