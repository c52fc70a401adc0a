"""Models that run without Chimera: an ONNX file or a torch module, and the card beside each."""
