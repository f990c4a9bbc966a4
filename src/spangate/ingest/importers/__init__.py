"""The exports of Langfuse, Phoenix and LangSmith, rewritten as OTLP spans.

Each row is converted by itself, and its ids decide where it belongs. So no trace is ever held in memory, and
neither the order of the rows nor the way that they are split over files changes the result.
"""
