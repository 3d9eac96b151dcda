"""Wire formats. Each is an encoder and a decoder, and does no I/O."""
