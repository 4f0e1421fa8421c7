"""Our own GEMMs, with work fused into their loads or their epilogue."""
