"""Loading models, scoring continuations of a shared prefix, and sampling."""
