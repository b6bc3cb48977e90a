"""Does a fine-tuned personality wash out, persist or grow under task RL?

The public interface is listed in docs/library.md. Everything else may change between releases.
"""
