"""Video: decoding clips, running a model over their frames, and encoding the result for HDR displays."""
