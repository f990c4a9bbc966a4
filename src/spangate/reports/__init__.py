"""The shapes of the JSON reports. Every output format is drawn from one, and the API's OpenAPI document lists them.

They are typed dictionaries, so a report is the same value whether it was made here or came from a server.
"""
