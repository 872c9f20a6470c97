"""The layers, losses and optimizer steps of neural networks."""
