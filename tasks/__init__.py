"""One stage a file: read the inputs, call the library, write the outputs."""
