"""From a model file to a PyTorch module. `choice.read_model` picks the reader."""
