"""A report as HTML. The modules work out what to draw, and the templates draw it."""
