"""From what the user holds (images, texts, tables, arrays) to the rows that metrics take.

source -> `Encoder.open` -> `Items` -> `Encoder.encode` -> `Rows`. Importing never imports PyTorch.
"""
