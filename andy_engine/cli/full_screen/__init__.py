"""The full-screen terminal, drawn with Textual."""
