"""The only code that knows the processor or imports llvmlite."""
