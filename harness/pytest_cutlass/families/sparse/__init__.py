"""Products with a structured-sparse operand, and the compressor that packs one."""
