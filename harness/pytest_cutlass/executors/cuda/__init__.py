"""An NVIDIA GPU, through the driver and torch."""
