"""Searches among images that see through shifts, flips and collage."""
