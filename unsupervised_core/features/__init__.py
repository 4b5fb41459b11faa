"""Embed items on the workers, and learn shorter codes."""
