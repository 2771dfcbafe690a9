"""One reader for each kind of source: paths, file formats and other libraries' objects."""
