"""The commands that can be wrapped. Nothing else spells an installer's flags."""
