"""`rules init`: a first contract, from what stored runs show."""
