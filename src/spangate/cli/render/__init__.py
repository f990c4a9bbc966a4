"""Reports as terminal text, Markdown and JUnit XML."""
