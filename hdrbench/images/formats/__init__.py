"""One module per file format. Each has `read_header(path)` and `decode_samples(path, header)`; see `detection`."""
